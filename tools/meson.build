programs += executable('iris_info', 'iris_info.c', dependencies: internals_dep, install: true)
install_data('iris-embed', install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')

up = '../..'
foreach level : get_option('libdir').split('/')
  up = up / '..'
endforeach
cmake_values = {'version': meson.project_version(), 'up': up}
foreach folder : ['bindir', 'includedir', 'libdir']
  cmake_values += {folder: get_option(folder)}
endforeach
foreach name : ['IrisConfig.cmake', 'IrisConfigVersion.cmake']
  configure_file(input: name + '.in', output: name, configuration: cmake_values,
                 install_dir: get_option('libdir') / 'cmake/Iris')
endforeach
