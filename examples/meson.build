foreach name : ['hello', 'race', 'message_passing', 'jacobi', 'gemm_all_scatter', 'gemm_all_reduce',
                'mixture_of_experts', 'bucket_sort'] + (mpi.found() ? ['hello_mpi'] : [])
  programs += executable(name, custom_target(input: name + '.c', kwargs: embed_kernels),
                         dependencies: name == 'hello_mpi' ? [iris_dep, mpi] : iris_dep)
endforeach

foreach name : ['agent_tour', 'agent_listener', 'agent_named_read', 'agent_batches']
  programs += executable(name, name + '.c', dependencies: [iris_dep, threads])
endforeach

# The vendors' compilers cannot link a library that was built with a sanitizer.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

library_folder = meson.project_build_root() / 'host'
link_flags = ['-o', '@OUTPUT@', '-L' + library_folder, '-liris']
if have_cuda
  programs += custom_target(input: 'hello_cuda.cu', output: 'hello_cuda', depends: libiris,
    command: [nvcc, '-arch=' + cuda_archs[-1], '--Werror=all-warnings', public_include_args, '@INPUT@',
              link_flags, '-Xlinker', '-rpath=' + library_folder],
    build_by_default: true)
endif
if have_hip
  programs += custom_target(input: 'hello_hip.hip', output: 'hello_hip', depends: libiris,
    command: [hipcc, '--offload-arch=' + ','.join(hip_archs), '-Wall', '-Wextra', public_include_args,
              '@INPUT@', link_flags, '-Wl,-rpath=' + library_folder],
    env: {'HIP_PLATFORM': 'amd'},
    build_by_default: true)
endif
