"""Makes the calls of DLSlime's TcpEndpoint one by one, and prints how each ended as JSON.

It runs on DLSlime's wheel and under iris-run alike.
"""

import json
import time

import numpy as np
from dlslime import TcpEndpoint

outcomes = {}


def see(name, call, *arguments):
    assert name not in outcomes
    try:
        outcomes[name] = repr(call(*arguments))
    except Exception as error:
        kind = RuntimeError if isinstance(error, RuntimeError) else type(error)
        outcomes[name] = f"raises {kind.__name__}"


def arrived(first, second):
    """DLSlime's write is done once it is sent."""
    deadline = time.monotonic() + 2
    while not np.array_equal(first, second) and time.monotonic() < deadline:
        time.sleep(0.001)
    return np.array_equal(first, second)


def over_the_wire(description):
    return json.loads(json.dumps(description))


here, there = TcpEndpoint("127.0.0.1"), TcpEndpoint("127.0.0.1")
mine, theirs = np.random.default_rng(1).integers(1, 256, (2, 3, 256), np.uint8)
see("register", here.register_memory_region, "a", mine.ctypes.data, 0, 256)
see("register at an offset", here.register_memory_region, "b", mine.ctypes.data, 256, 256)
see("a name again", here.register_memory_region, "a", mine.ctypes.data, 512, 256)
see("an address again", here.register_memory_region, "c", mine.ctypes.data, 0, 128)
see("names", lambda: sorted(here.mr_info()))
see(
    "a region",
    lambda: (here.mr_info()["b"]["addr"] - mine.ctypes.data, here.mr_info()["b"]["length"]),
)
there.register_memory_region("a", theirs.ctypes.data, 0, 256)
see("connected at first", here.is_connected)
see("connect", here.connect, over_the_wire(there.endpoint_info()))
see("connected", here.is_connected)
see("read", lambda: here.read([(0, 0, 16, 32, 8), (1, 0, 64, 0, 4)]).wait())
see(
    "was read",
    lambda: [bytes(mine[0, 32:40]), bytes(mine[1, :4])]
    == [bytes(theirs[0, 16:24]), bytes(theirs[0, 64:68])],
)
see("write", lambda: here.write([(1, 0, 100, 200, 50)], None).wait_for(20))
see("written", arrived, mine[1, 200:250], theirs[0, 100:150])
there.register_memory_region("late", theirs.ctypes.data, 512, 256)
see(
    "a later region",
    here.register_remote_memory_region,
    "l",
    over_the_wire(there.mr_info())["late"],
)
see(
    "read from it",
    lambda: (here.read([(0, 1, 0, 0, 256)]).wait(), np.array_equal(mine[0], theirs[2])),
)
see("an unknown local handle", here.read, [(9, 0, 0, 0, 8)])
see("an unknown remote handle", here.write, [(0, 9, 0, 0, 8)])
see("shut down", here.shutdown)
see("connected at last", here.is_connected)
there.shutdown()
print("OUTCOMES", json.dumps(outcomes), flush=True)
