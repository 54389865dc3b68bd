install_data('iris-embed', install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')

cmake_values = {'version': meson.project_version()}
foreach folder : ['bindir', 'includedir', 'libdir']
  cmake_values += {folder: get_option('prefix') / get_option(folder)}
endforeach
foreach name : ['IrisConfig.cmake', 'IrisConfigVersion.cmake']
  configure_file(input: name + '.in', output: name, configuration: cmake_values,
                 format: 'cmake@', install_dir: get_option('libdir') / 'cmake/Iris')
endforeach
