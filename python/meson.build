wheel = get_option('wheel')
if get_option('python') == '' and not wheel
  subdir_done()
endif

python = import('python').find_installation(get_option('python'))
package_folder = python.get_install_dir(pure: false) / 'iris_shmem'

extension_sources = files(
  'extension/buffer.c',
  'extension/collectives.c',
  'extension/constants.c',
  'extension/context.c',
  'extension/dlpack.c',
  'extension/dtypes.c',
  'extension/errors.c',
  'extension/exit.c',
  'extension/fused.c',
  'extension/heap.c',
  'extension/lifetime.c',
  'extension/messages.c',
  'extension/module.c',
  'extension/operands.c',
  'extension/span.c',
)
extension_sources += files(
  'extension/agent.c',
  'extension/agent_blocks.c',
  'extension/agent_integers.c',
  'extension/agent_memory.c',
  'extension/agent_peers.c',
  'extension/transfer.c',
  'extension/transfer_making.c',
)

# The library is linked in and hidden, so the package never meets another libiris.
extension = python.extension_module('_core', extension_sources,
  include_directories: [public_includes, private_includes],
  link_with: internals,
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: [python.dependency().as_system(), threads],
  gnu_symbol_visibility: 'hidden',
  install: wheel,
  install_tag: 'python-runtime',
  subdir: 'iris_shmem',
)

if wheel
  caches = run_command('find', meson.current_source_dir() / 'iris_shmem', '-name', '__pycache__',
                       '-printf', '%P\n', check: true)
  install_subdir('iris_shmem', install_dir: package_folder, strip_directory: true,
                 exclude_directories: caches.stdout().split(),
                 install_tag: 'python-runtime')
  subdir_done()
endif

# The package as links to its sources and its extension, for PYTHONPATH.
python_package = custom_target(
  output: 'site',
  command: [find_program('link-package'), meson.current_source_dir() / 'iris_shmem', extension,
            '@OUTPUT@'],
  build_always_stale: true,
)
alias_target('python-package', python_package)
