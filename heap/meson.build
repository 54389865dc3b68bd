library_sources += files(
  'allocator.c', 'bootstrap.c', 'heap.c', 'meeting.c', 'watchdog.c', 'window.c',
)
