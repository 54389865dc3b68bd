library_sources += files(
  'allocator.c', 'bootstrap.c', 'bounds.c', 'fd_passing.c', 'heap.c', 'layout.c', 'watchdog.c',
  'window.c', 'comm/activity.c', 'comm/comm.c', 'comm/exchange.c', 'comm/order.c', 'comm/rendezvous.c',
)
if ucx.found()
  library_sources += files('proxy/atomic.c', 'proxy/bounce.c', 'proxy/connection.c', 'proxy/initiator.c',
                           'proxy/inquiry.c', 'proxy/proxy.c', 'proxy/target.c', 'proxy/tasks.c',
                           'proxy/tree.c')
endif
