library_args = ['-DIRIS_VERSION="@0@"'.format(meson.project_version())]
library_sources = files(
  'backend.c', 'courier.c', 'error.c', 'log.c', 'settings.c', 'system.c', 'thread.c', 'wait.c',
  'guarded_copy.c', 'intervals.c', 'process.c',
  'cpu/copy.c', 'cpu/cpu.c', 'cpu/fiber.c', 'cpu/lanes.c', 'cpu/memfd.c', 'cpu/pool.c', 'cpu/stream.c',
  hwloc.found() ? 'topology_hwloc.c' : 'topology_flat.c',
)

foreach name, args : vendor_args
  library_args += ['-DIRIS_HAVE_' + name.to_upper()] + args
  library_sources += files(name / name + '.c')
endforeach

# Only UCX's headers: the library is opened at first need.
ucx_headers = ucx.partial_dependency(compile_args: true, includes: true)
if ucx.found()
  library_args += '-DIRIS_HAVE_UCX'
  library_sources += files('network/ending.c', 'network/endpoint.c', 'network/interface.c',
                           'network/ucx.c', 'network/worker.c')
endif
