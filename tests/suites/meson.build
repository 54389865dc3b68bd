# Registers every test. The names come from the lists and the sources, so a new case needs no line here.
root = meson.project_source_root()

# As plain dependencies, the stand-ins would be put in every test's LD_LIBRARY_PATH.
built = [custom_target(output: 'built', command: ['touch', '@OUTPUT@'], depends: programs)]
common = {'depends': built, 'timeout': 600}
plain = {'MALLOC_PERTURB_': '0'}  # or Meson chooses a value at random

# A new Python file is found when Meson next configures. Importing PyTorch takes seconds, so the
# package's tests run in a few batches.
test_python = find_program(root / 'scripts/test-python')
pytest = find_program('pytest-3', required: false)
foreach suite : ['python', 'codegen', 'compare']
  found = run_command('sh', '-c', 'ls "$0"/test_*.py', root / 'tests' / suite, check: true)
  paths = found.stdout().strip().split('\n')
  foreach batch : range(suite == 'python' and get_option('python') != '' ? 3 : 0)
    chosen = []
    foreach index : range(batch, paths.length(), 3)
      chosen += paths[index]
    endforeach
    test('python/batch_@0@'.format(batch), test_python, args: ['--built', chosen], suite: suite,
         env: plain + {'PYTHON_BUILD': meson.project_build_root()},
         depends: built + python_package, timeout: 1800)
  endforeach
  foreach file : suite != 'python' and pytest.found() ? paths : []
    test(fs.stem(file), pytest, args: ['-q', '-rs', '-p', 'no:cacheprovider', file], suite: suite,
         env: plain, workdir: root, timeout: 600)
  endforeach
endforeach

foreach file : criterion.found() ? unit_sources : []
  foreach line : fs.read(file).split('\n')
    if line.startswith('Test(')
      words = line.substring(5).replace(')', ',').replace(' ', '').split(',')
      name = words[0] / words[1]
      test(name, unit_tests, args: ['--verbose', '--filter', name], suite: 'unit', env: plain,
           kwargs: common)
    endif
  endforeach
endforeach

# The names in each list, by the macro that declares them.
cases = {}
foreach folder : ['agents', 'drivers', 'scenarios', 'sharing']
  foreach line : fs.read('..' / folder / 'list.h').split('\n')
    words = line.replace('(', ',').replace(')', ',').split(',')
    if words.length() > 1 and words[0] == words[0].underscorify() and words[0] != ''
      foreach key : [folder, folder + ':' + words[0]]
        cases += {key: cases.get(key, []) + words[1]}
      endforeach
    endif
  endforeach
endforeach

# The ways in which data crosses between hosts. across_hosts runs the rest with some peers mapped.
crossing = [
  'a_barrier_in_a_kernel_orders_all_ranks', 'data_of_any_size_precedes_its_signal',
  'each_collective_path_runs_twice', 'large_copies_tiles_and_third_party_copies_arrive',
  'pieces_from_outside_the_heap_precede_one_signal', 'a_team_renumbers_every_call',
  'messages_of_every_size_arrive', 'contended_atomics_lose_nothing',
  'deferred_transfers_are_complete_after_a_quiet', 'experts_send_and_receive_apart',
  'a_norm_replays_in_a_graph_and_names_bad_operands',
]
crossing_on_stand_ins = crossing + [
  'a_graph_replays_with_new_data', 'data_precedes_its_signal_round_after_round',
  'hosts_signal_and_wait_on_streams', 'writes_and_reads_reach_every_pair',
  'rooted_and_uneven_calls_move_the_right_bytes',
  'an_atomic_follows_puts_to_other_ranks',
]
crossing_emulated = crossing + [
  'a_get_that_fails_gives_no_bytes_of_another', 'a_signal_follows_puts_to_other_ranks',
  'a_store_to_another_host_is_named_with_the_cure', 'more_threads_than_slots_share_the_queue',
]
gathers = [
  'a_kv_cache_moves_in_one_launch', 'host_ends_arrive_in_both_directions',
  'pieces_of_every_size_and_alignment_arrive',
]

# Each run: what it is about, where it runs, the program, its flags, its variables and its cases.
runs = [
  ['heap', 'cpu', scenarios, '', {}, cases['scenarios']],
  ['heap_in_wide_warps', 'cpu', scenarios, '', {'IRIS_CPU_WARP_SIZE': '64'}, ['barriers_order_shared_memory']],
  ['heap_over_ucx', 'cpu', scenarios, '--ucx --small --few --processes', {}, cases['scenarios']],
  ['heap_mixed_ucx', 'cpu', scenarios, '--mixed --small --few --threads', {}, crossing_on_stand_ins],
  ['agents', 'cpu', agent_scenarios, '', {}, cases['agents']],
  ['agents_over_ucx', 'cpu', agent_scenarios, '--small', {'IRIS_TRANSPORT': 'ucx'}, cases['agents']],
  ['drivers_in_one_queue', 'cuda_stand_in', driver_cases, '', {'CUDA_DEVICE_MAX_CONNECTIONS': '1'}, cases['drivers']],
]
# With two GPUs, three ranks cover both a link and a shared GPU.
two = {'STANDIN_GPUS': '2'}
foreach gpu : ['cuda', 'hip']
  few = gpu == 'hip' ? ' --few' : ''
  runs += [
    ['heap', gpu, scenarios, '', {}, cases['scenarios']],
    ['heap_mixed_ucx', gpu, scenarios, '--mixed --small --few', {}, cases['scenarios']],
    ['agents', gpu, agent_scenarios, '', {}, cases['agents']],
    ['drivers', gpu, driver_cases, '', {}, cases['drivers']],
    ['sharing', gpu, sharing_cases, '', {}, cases['sharing:ANYWHERE']],

    ['heap', gpu + '_stand_in', scenarios, '--small' + few, two, cases['scenarios']],
    ['heap_over_ucx', gpu + '_stand_in', scenarios,
     gpu == 'hip' ? '--ucx --few --threads' : '--mixed --few --processes', two, crossing_on_stand_ins],
    ['agents', gpu + '_stand_in', agent_scenarios, '--small', two, cases['agents:GPU_SCENARIO']],
    ['drivers', gpu + '_stand_in', driver_cases, '', {}, cases['drivers']],
    ['sharing', gpu + '_stand_in', sharing_cases, '', {}, cases['sharing']],

    ['heap', gpu + '_emulated', scenarios, '--small --processes' + few, {}, cases['scenarios']],
    ['heap_mixed_ucx', gpu + '_emulated', scenarios, '--small --processes --mixed --few', {}, crossing_emulated],
    ['sharing', gpu + '_emulated', sharing_cases, '', {}, gathers],
  ]
endforeach

# A test is in two suites, such as heap and cuda_stand_in, and its name has both.
emulate = find_program(root / 'scripts/emulate')
skip = find_program('../support/skip')
foreach run : runs
  topic = run[0]
  place = run[1]
  backend = place.split('_')[0]
  command = [run[2], run[3].split()]
  env = plain + run[4] + {'IRIS_BACKEND': backend}
  if topic.endswith('ucx') and not ucx.found()
    command = [skip, 'this build has no UCX']
  elif place.endswith('stand_in') and backend not in stand_ins
    command = [skip, 'this build has no stand-in for ' + backend]
  elif place.endswith('stand_in')
    env += {'LD_LIBRARY_PATH': meson.project_build_root() / 'tests/standin'}
  elif place.endswith('emulated') and not emulated.get(backend, false)
    command = [skip, 'this build has no @0@ code for the emulator'.format(backend)]
  elif place.endswith('emulated')
    command = [emulate, ['--build', meson.project_build_root(), backend == 'hip' ? '--amd' : [], command]]
  endif
  foreach name : run[5]
    test(topic / place / name, command[0], args: [command[1], name], suite: [topic, place], env: env,
         kwargs: common)
  endforeach
endforeach
