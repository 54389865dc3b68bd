fs = import('fs')

# nvcc compresses PTX with one or the other. Without them there are no stand-in drivers.
decompressors = [dependency('libzstd', required: get_option('tests').enabled()),
                 dependency('liblz4', required: get_option('tests').enabled())]
stand_ins = {}
emulated = {}
if decompressors[0].found() and decompressors[1].found()
  subdir('emulator')
  subdir('standin')
endif

runner = static_library('runner', 'support/check.c', 'support/runner.c',
                        include_directories: public_includes)

programs += executable('counted-collective', 'emulator/checks/collective.c', link_with: runner,
                       include_directories: private_includes, dependencies: iris_dep)

programs += executable('counted-fused', 'emulator/checks/fused.c', link_with: runner,
                       include_directories: private_includes, dependencies: iris_dep)

scenario_sources = []
foreach name : ['buffers', 'collective_errors', 'collectives', 'experts', 'failure', 'heap',
                'interrupt', 'lifecycle', 'messages', 'norm', 'order', 'outage', 'process',
                'reductions', 'standin', 'support', 'transfer']
  scenario_sources += files('scenarios' / name + '.c')
endforeach
foreach name : ['access', 'atomics', 'checked', 'copies', 'launch', 'refusals', 'remote', 'signals',
                'teams']
  scenario_sources += custom_target(input: 'scenarios' / name + '.c', kwargs: embed_kernels)
endforeach
scenario_library = static_library('scenarios', scenario_sources, include_directories: public_includes)
scenario_dep = declare_dependency(link_with: [scenario_library, runner],
                                  dependencies: [iris_dep, threads, dl, cc.find_library('m')])
scenarios = executable('scenarios', 'scenarios/main.c', dependencies: scenario_dep)

agent_sources = files('scenarios/support.c')
foreach name : ['arguments', 'buffer', 'completion', 'containers', 'dealings', 'departures',
                'descriptors', 'direct', 'files', 'formats', 'hosts', 'keys', 'kinds', 'lifecycle', 'listener',
                'main', 'metadata', 'model', 'moves', 'notifications', 'outages', 'party',
                'protection', 'regions', 'resources', 'scale', 'site', 'stalls', 'strangers',
                'threads', 'vendor']
  agent_sources += files('agents' / name + '.c')
endforeach
agent_scenarios = executable('agent_scenarios', agent_sources, link_with: runner,
                             dependencies: [iris_dep, threads, dl])

sharing_cases = executable('sharing-cases', 'agents/vendor.c', 'sharing/gpu_batch.c',
                           'sharing/main.c', 'sharing/memory.c', 'sharing/misuse.c',
                           link_with: runner, dependencies: internals_dep)

programs += executable('wrong_byte_bench', 'programs/wrong_byte_bench.c', dependencies: bench_dep)
if ucx.found()
  programs += executable('gpu_aware_ucx', 'programs/gpu_aware_ucx.c',
                         link_with: [scenario_library, runner], dependencies: internals_dep)
  subdir('fuzz')
endif
if mpi.found()
  programs += executable('scenarios-on-hosts', 'scenarios/hosts.c', dependencies: [scenario_dep, mpi])
  programs += executable('mpi_restart', 'programs/mpi_restart.c', dependencies: [iris_dep, mpi])
endif
subdir('drivers')
subdir('soak')

if criterion.found()
  unit_sources = []
  network_tests = ucx.found() ? ['across_hosts', 'devices', 'network'] : []
  foreach name : ['abi', 'agents', 'allocator', 'bench', 'collective_counts', 'copy', 'drivers',
                  'emulator', 'half', 'install', 'placement', 'programs', 'race_check', 'reduce',
                  'settings', 'shell', 'standin', 'store_policy', 'stream'] + network_tests
    unit_sources += files('unit' / name + '.c')
  endforeach
  cmake_gpus = (have_cuda ? 'CUDA ' + cuda_archs[0] : '') + (have_hip ? ' HIP ' + hip_archs[0] : '')
  unit_tests = executable('suite', unit_sources,
    c_args: [
      '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()),
      '-DSOURCE_FOLDER="@0@"'.format(meson.project_source_root()),
      '-DINSTALL_PREFIX="@0@"'.format(get_option('prefix')),
      '-DCMAKE_GPUS="@0@"'.format(cmake_gpus),
    ],
    dependencies: [internals_dep, criterion, cc.find_library('m')],
  )
endif

if not get_option('tests').disabled()
  subdir('suites')
endif
