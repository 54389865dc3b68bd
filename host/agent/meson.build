library_sources += files(
  'agent.c', 'allocation.c', 'backing.c', 'calls.c', 'channel.c', 'conversation.c', 'descriptors.c',
  'directory.c', 'door.c', 'engine.c', 'events.c', 'gpus.c', 'guest.c', 'imports.c', 'list.c',
  'loans.c', 'metadata.c', 'move.c', 'mover.c', 'pairing.c', 'peer.c', 'post.c', 'progress.c',
  'regions.c', 'registration.c', 'ring.c', 'route.c', 'serve.c', 'sockets.c', 'wire.c',
)
