# Each folder uses only those before it. scripts/check_layers.py enforces that.
library_sources += files(
  'format/codec.c', 'format/descriptors.c', 'format/metadata.c', 'format/regions.c',
  'core/agent.c', 'core/backing.c', 'core/challenge.c', 'core/copy_engine.c',
  'core/driver_thread.c', 'core/events.c', 'core/file_batch.c', 'core/framing.c',
  'core/gpu_batch.c', 'core/gpus.c', 'core/key.c',
  'transport/folder.c', 'transport/gate.c', 'transport/lease.c', 'transport/shm.c',
  'target/connection.c', 'target/exports.c', 'target/serve.c',
  'initiator/caller_progress.c', 'initiator/check.c', 'initiator/closing.c', 'initiator/create.c',
  'initiator/direct.c', 'initiator/engine.c', 'initiator/imports.c',
  'initiator/issue.c', 'initiator/list.c',
  'initiator/outcome.c', 'initiator/overlap.c', 'initiator/peer.c', 'initiator/peer_table.c',
  'initiator/post.c', 'initiator/receive.c', 'initiator/reconnect.c', 'initiator/route.c',
  'initiator/transfer.c',
  'memory/allocation.c', 'memory/describe.c', 'memory/file.c', 'memory/local_copy.c',
  'memory/registration.c',
  'control/client.c', 'control/listener.c',
  'lifecycle.c', 'progress.c',
)
library_sources += custom_target(input: 'core/gather.c', kwargs: embed_kernels)
library_sources += ucx.found() ? files(
  'transport/ucx/channel.c', 'transport/ucx/direct.c', 'transport/ucx/endpoint.c',
  'transport/ucx/handshake.c', 'transport/ucx/worker.c',
) : []

sodium_headers = sodium.partial_dependency(compile_args: true, includes: true)
library_args += sodium.found() ? ['-DIRIS_HAVE_SODIUM'] : []
library_args += get_option('wheel') or get_option('python') != '' ? ['-DIRIS_IN_PYTHON_PACKAGE'] : []
