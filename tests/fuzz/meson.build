# scripts/fuzz builds these with clang. In other builds they are only there for scripts/lint.
# UCX is a mock, which the linker takes in place of the library's loader.
fuzz_support = files('../support/check.c', 'agents.c', 'channel.c', 'fuzz.c', 'mock_network.c',
                     'mock_ucx.c')
fuzz_objects = static_library('fuzz-support', fuzz_support, c_args: '-DFUZZING',
                              dependencies: internals_dep, build_by_default: false)

# Each target, and the library's calls that it stands in for.
fuzz_targets = {
  'descriptors': [],
  'heap': ['iris_now', 'iris_thread_start', 'iris_cpu_backend', 'iris_progress_wake'],
  'initiator': ['iris_shm_connect', 'iris_network_connect'],
  'listener': [],
  'metadata': [],
  'packets': ['iris_now'],
  'setup': ['iris_tcp_connect'],
  'target': [],
}
foreach name, wrapped : fuzz_targets
  link_args = ['-fsanitize=fuzzer']
  foreach symbol : wrapped + ['iris_unix_connect', 'iris_secrets_match', 'iris_unseal']
    link_args += '-Wl,--wrap=' + symbol
  endforeach
  executable(name, name + '.c', link_whole: fuzz_objects, link_args: link_args,
             dependencies: internals_dep, build_by_default: false)
endforeach
