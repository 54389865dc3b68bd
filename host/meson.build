library_sources += files(
  'context.c', 'fault.c', 'finalize.c', 'graph.c', 'init.c', 'launch.c', 'memory.c', 'placement.c', 'query.c',
  'registry.c', 'remote.c', 'run.c', 'signal.c', 'status.c', 'stream.c', 'team.c', 'timeline.c',
  'workspace.c',
  'collective/calls.c', 'collective/enqueue.c', 'collective/fp16.c', 'collective/hierarchical_plan.c',
  'collective/host.c', 'collective/operands.c', 'collective/plan.c', 'collective/reduce_alone.c',
  'collective/types.c', 'collective/uneven.c', 'fused/moe_calls.c', 'fused/moe_object.c', 'fused/rows_alone.c',
  'message/calls.c', 'message/progress.c',
)
foreach name : ['collective/kernels/hierarchical', 'collective/kernels/kernels', 'fused/combine',
                'fused/dispatch', 'marker_kernel', 'message/kernel']
  library_sources += custom_target(input: name + '.c', kwargs: embed_kernels)
endforeach
library_sources += [files('atomic.c'), custom_target(input: 'atomic_kernel.c', kwargs: embed_kernels)]
library_sources += custom_target(input: 'task_kernel.c', kwargs: embed_kernels)
library_dependencies = [threads, dl, cc.find_library('m'), ucx_headers, sodium_headers, hwloc]

# The tools and the unit tests link the internals; everything else sees only libiris.
internals = static_library('iris-internals', library_sources,
  c_args: library_args,
  include_directories: [public_includes, private_includes],
  dependencies: library_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
internals_dep = declare_dependency(
  link_with: internals,
  compile_args: library_args,
  include_directories: [public_includes, private_includes],
  dependencies: library_dependencies,
)

libiris = shared_library('iris',
  link_whole: internals,
  dependencies: library_dependencies,
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
iris_dep = declare_dependency(link_with: libiris, include_directories: public_includes)
meson.override_dependency('iris', iris_dep)

install_subdir('iris', install_dir: get_option('includedir'))

import('pkgconfig').generate(
  name: 'iris',
  description: 'One-sided communication between GPUs',
  libraries: ['-L${libdir}', '-liris'],
  variables: ['iris_embed=' + '${prefix}' / get_option('bindir') / 'iris-embed'],
)

installed_rpath = get_option('prefix') / get_option('libdir')
