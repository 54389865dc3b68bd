emulator = static_library('emulator',
  'access.c', 'arithmetic.c', 'cache.c', 'counts.c', 'decode.c', 'floats.c', 'image.c', 'order.c',
  'parse.c', 'registers.c', 'run.c', 'tokens.c', 'warp.c',
  c_args: cc.get_supported_arguments('-march=native'),
  dependencies: [decompressors, threads, cc.find_library('m')],
  gnu_symbol_visibility: 'hidden',
  override_options: ['optimization=3'],
  pic: true,
)

programs += executable('probes', custom_target(input: 'checks/probes.c', kwargs: embed_kernels),
                       dependencies: iris_dep)

# Tells the tests whose kernels this build can emulate.
emulated = {
  'cuda': have_cuda and ' '.join(cuda_archs).contains('compute_'),
  'hip': have_hip and 'emulator' in get_option('amd_archs'),
}
configure_file(output: 'targets', configuration: {'NVIDIA': emulated['cuda'], 'AMD': emulated['hip']})
