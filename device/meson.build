install_subdir('iris', install_dir: get_option('includedir'))
