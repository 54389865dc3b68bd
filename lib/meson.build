library_args = ['-DIRIS_VERSION="@0@"'.format(meson.project_version())]
library_sources = files(
  'backend.c', 'error.c', 'intervals.c', 'log.c', 'options.c', 'progress.c', 'proof.c', 'settings.c',
  'system.c', 'thread.c', 'trace.c', 'trace_file.c', 'wait.c',
  'copy/copy.c', 'copy/policy.c', 'os/filter.c', 'os/ip.c', 'os/process.c', 'os/socket.c',
  'cpu/cpu.c', 'cpu/fiber.c', 'cpu/lanes.c', 'cpu/memfd.c', 'cpu/pool.c', 'cpu/stream.c',
  host_machine.cpu_family() == 'x86_64' ? 'copy/copy_x86_64.S' : [],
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
  library_sources += files('ucx/adapters.c', 'ucx/context.c', 'ucx/control.c', 'ucx/endpoint.c',
                           'ucx/firewall.c', 'ucx/interface.c', 'ucx/load.c', 'ucx/quirks.c',
                           'ucx/worker.c')
endif
