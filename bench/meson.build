harness = static_library('harness',
  'harness/bare.c', 'harness/bench.c', 'harness/check.c', 'harness/flags.c', 'harness/machine.c',
  'harness/measure.c', 'harness/report.c',
  c_args: mpi.found() ? ['-DBENCH_HAVE_MPI'] : [],
  dependencies: [iris_dep, mpi],
)
harness_dep = declare_dependency(
  link_with: harness,
  include_directories: include_directories('.'),
  dependencies: iris_dep,
)

store_kernel = static_library('store', custom_target(input: 'store.c', kwargs: embed_kernels),
                              dependencies: harness_dep)
foreach name, kernels : {'store_bench': store_kernel}
  program = executable(name, name + '.c', link_with: kernels, dependencies: harness_dep,
                       install: true, install_rpath: installed_rpath)
  benchmark(name, program, args: ['--validate', '--baseline'], timeout: 600)
  programs += program
endforeach
