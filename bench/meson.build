mpi_dep = declare_dependency(compile_args: mpi.found() ? ['-DBENCH_HAVE_MPI'] : [], dependencies: mpi)

harness = static_library('harness',
  'harness/all_at_once.c', 'harness/bare.c', 'harness/bench.c', 'harness/check.c', 'harness/flags.c',
  'harness/machine.c', 'harness/pairs.c', 'harness/report.c', 'harness/trial.c', 'harness/table.c',
  dependencies: [iris_dep, mpi_dep],
)

method_sources = []
foreach name : ['atomic', 'load', 'store']
  method_sources += custom_target(input: name + '.c', kwargs: embed_kernels)
endforeach
bench_dep = declare_dependency(
  link_with: [static_library('methods', method_sources, dependencies: iris_dep), harness],
  include_directories: include_directories('.'),
  dependencies: [iris_dep, mpi_dep],
)

foreach name : ['store', 'load', 'all_store', 'all_load', 'atomic_add', 'atomic_xchg', 'latency',
                'collective']
  source = name + '_bench.c'
  program = executable(name + '_bench',
    name == 'latency' ? custom_target(input: source, kwargs: embed_kernels) : source,
    name == 'collective' ? 'collective_calls.c' : [],
    dependencies: bench_dep,
    install: true,
    install_rpath: installed_rpath,
  )
  benchmark(name, program, args: ['--validate'], timeout: 600)
  programs += program
endforeach

programs += executable('network_bench', 'network_bench.c',
  dependencies: bench_dep,
  install: true,
  install_rpath: installed_rpath,
)

transfer_bench = executable('transfer_bench',
  'transfer/buffer.c', 'transfer/flags.c', 'transfer/main.c', 'transfer/scaling.c',
  'transfer/target.c',
  dependencies: bench_dep,
  install: true,
  install_rpath: installed_rpath,
)
benchmark('transfer', transfer_bench, args: ['--validate'], timeout: 600)
programs += transfer_bench

# Contenders of scripts/compare, which builds them.
# A loop of one store takes twice as long if it happens to straddle two lines of code.
heap_contender = {'c_args': '-falign-loops=64', 'build_by_default': false}
executable('heap_iris', 'peers/heap_iris.c', dependencies: iris_dep, kwargs: heap_contender)
executable('kv_files', 'peers/kv_files.c', dependencies: iris_dep, build_by_default: false)
if mpi.found()
  executable('heap_mpi', 'peers/heap_mpi.c', dependencies: mpi, kwargs: heap_contender)
  oshmem = cc.find_library('oshmem', required: false)
  if oshmem.found() and cc.has_header('shmem.h', dependencies: mpi)
    executable('heap_shmem', 'peers/heap_shmem.c', dependencies: [mpi, oshmem], kwargs: heap_contender)
  endif
endif
