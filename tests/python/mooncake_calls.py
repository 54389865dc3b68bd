"""Makes the calls of Mooncake's transfer engine one by one, and prints how each ended as JSON.

It runs on Mooncake's wheel and under iris-run alike.
"""

import json
import os
import socket
import time

import numpy as np
from mooncake.engine import TransferEngine, TransferNotify, TransferOpcode

BLOCK = 4096
outcomes = {}
kept = []


def see(name, call, *arguments, **options):
    assert name not in outcomes
    try:
        value = call(*arguments, **options)
    except Exception as error:
        outcomes[name] = f"raises {type(error).__name__}"
        return None
    outcomes[name] = repr(value)
    return value


def memory(seed, blocks=16):
    array = np.random.default_rng(seed).integers(1, 256, (blocks, BLOCK), np.uint8)
    kept.append(array)
    return array, [row.ctypes.data for row in array]


class Side:
    def __init__(self, seed):
        self.engine = TransferEngine()
        assert self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
        self.name = f"127.0.0.1:{self.engine.get_rpc_port()}"
        self.data, self.at = memory(seed)
        assert self.engine.register_memory(self.at[0], self.data.nbytes) == 0


def arrived(first, second):
    """Over TCP, Mooncake's write can return before its bytes have landed."""
    deadline = time.monotonic() + 2
    while not np.array_equal(first, second) and time.monotonic() < deadline:
        time.sleep(0.001)
    return np.array_equal(first, second)


def nobody():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def starting():
    engine = TransferEngine()
    see("probe before initializing", engine.send_probe, nobody())
    see("initialize with too little", engine.initialize, "127.0.0.1")
    see("initialize", engine.initialize, "127.0.0.1:12345", "P2PHANDSHAKE", "tcp", "")
    see("its port is another", lambda: engine.get_rpc_port() not in (0, 12345))
    see("initialize_ext", TransferEngine().initialize_ext, "localhost", "P2PHANDSHAKE", "", "", "")
    see("opcodes", lambda: (int(TransferOpcode.Read), int(engine.TransferOpcode.Write)))
    see("no notifications", engine.get_notifies)


def registering():
    engine, (_, at) = here.engine, memory(3)
    see("register", engine.register_memory, at[1], 2 * BLOCK)
    see("register again", engine.register_memory, at[1], 2 * BLOCK)
    see("register within", engine.register_memory, at[2], 8)
    see("register around", engine.register_memory, at[0], 4 * BLOCK)
    see("register just before", engine.register_memory, at[0], BLOCK)
    see("register just behind", engine.register_memory, at[3], BLOCK, location="cpu:0")
    see("register nothing", engine.register_memory, at[8], 0)
    see("unregister within", engine.unregister_memory, at[2])
    see("unregister", engine.unregister_memory, at[1])
    see("unregister again", engine.unregister_memory, at[1])
    see("register a batch", engine.batch_register_memory, at[5:7], [BLOCK, BLOCK])
    see("register an empty batch", engine.batch_register_memory, [], [])
    see("a batch that overlaps", engine.batch_register_memory, [at[9], at[5]], [BLOCK, BLOCK])
    see("what that left", engine.register_memory, at[9], BLOCK)
    see("a batch that overlaps itself", engine.batch_register_memory, [at[11]] * 2, [8, 8])
    see("a batch with nothing in it", engine.batch_register_memory, at[12:14], [8, 0])
    see("unregister a batch", engine.batch_unregister_memory, at[5:7])
    see("unregister an empty batch", engine.batch_unregister_memory, [])
    see("unregister an unknown batch", engine.batch_unregister_memory, [at[15], at[9]])
    see("register what was unregistered", engine.register_memory, at[5], 2 * BLOCK)


def transferring():
    engine, name = here.engine, there.name
    write, read = engine.batch_transfer_sync_write, engine.batch_transfer_sync_read
    see("probe", engine.send_probe, name)
    see("first address", lambda: engine.get_first_buffer_address(name) == there.at[0])
    see("write", engine.transfer_sync_write, name, here.at[0], there.at[1], BLOCK)
    see("written", arrived, here.data[0], there.data[1])
    see("read", engine.transfer_sync_read, name, here.at[1], there.at[2], BLOCK, "")
    see("was read", np.array_equal, here.data[1], there.data[2])
    see("write a batch", write, name, here.at[2:4], there.at[5:3:-1], [BLOCK] * 2)
    see("batch written", arrived, here.data[2:4], there.data[5:3:-1])
    see(
        "read a batch", read, name, tuple(here.at[4:6]), np.array(there.at[6:8]), lengths=[BLOCK, 7]
    )
    see("batch read", lambda: (here.data[4:6] == there.data[6:8]).ravel()[: BLOCK + 7].all().item())
    see("to itself", engine.transfer_sync_write, here.name, here.at[6], here.at[7], BLOCK)
    see("written to itself", arrived, here.data[6], here.data[7])
    see("an empty batch", write, name, [], [], [])
    see("no bytes", write, name, here.at[:1], there.at[:1], [0])
    see("lists that differ", write, name, here.at[:2], there.at[:1], [8, 8])
    see("a text as an address", write, name, ["here"], there.at[:1], [8])
    see("a negative length", write, name, here.at[:1], there.at[:1], [-8])
    notify = TransferNotify("sender", "request 7")
    see(
        "notify",
        engine.transfer_sync,
        name,
        here.at[8],
        there.at[8],
        8,
        TransferOpcode.Write,
        notify,
    )
    deadline = time.monotonic() + 10
    while not (notes := there.engine.get_notifies()) and time.monotonic() < deadline:
        time.sleep(0.001)
    see("notified", lambda: [(note.name, note.msg) for note in notes])


def without_waiting():
    engine, name = here.engine, there.name
    first = engine.batch_transfer_async_write(name, [here.at[9]], [there.at[9]], [BLOCK])
    second = engine.batch_transfer_async_read(name, [here.at[10]], [there.at[10]], [BLOCK])
    see("batch ids", lambda: 0 != first != second != 0)
    see("wait for batches", engine.get_batch_transfer_status, [first, second])
    see("both arrived", arrived, here.data[9:11], there.data[9:11])
    see("wait for no batch", engine.get_batch_transfer_status, [])
    batch = engine.transfer_submit_write(name, here.at[11], there.at[11], BLOCK)
    while not (status := engine.transfer_check_status(batch)):
        time.sleep(0.001)
    see("submitted", lambda: (status, arrived(here.data[11], there.data[11])))
    see("async with lists that differ", engine.batch_transfer_async_write, name, [], [1], [8])


def managed_buffers():
    mine, theirs = (side.engine.allocate_managed_buffer(100) for side in (here, there))
    see("fill a buffer", here.engine.write_bytes_to_buffer, mine, b"a\0b", 3)
    see("write a buffer", here.engine.transfer_sync_write, there.name, mine, theirs, 3)
    see("read it back", here.engine.transfer_sync_read, there.name, mine + 3, theirs, 3)
    see("its bytes", here.engine.read_bytes_from_buffer, mine, 6)
    see("free a buffer", here.engine.free_managed_buffer, mine, 100)


def changes():
    read, name, (data, at) = here.engine.transfer_sync_read, there.name, memory(4)
    see("before the peer registers", read, name, here.at[12], at[0], BLOCK)
    there.engine.register_memory(at[0], 2 * BLOCK)
    see("after it has", read, name, here.at[12], at[0], BLOCK)
    see("read from the new memory", np.array_equal, here.data[12], data[0])
    see("past its end", read, name, here.at[13], at[1], BLOCK + 1)
    there.engine.unregister_memory(at[0])
    see("after it has unregistered", read, name, here.at[13], at[0], BLOCK)
    there.engine.register_memory(at[0], 4 * BLOCK)
    see("after it has registered again", read, name, here.at[13], at[1], BLOCK)
    see("read from that", np.array_equal, here.data[13], data[1])
    see("local memory that is not registered", read, name, at[15], there.at[0], BLOCK)


def absent_peers():
    engine, block = here.engine, (here.at[0], there.at[0], 8)
    see("probe nobody", engine.send_probe, nobody())
    see("write to nobody", engine.transfer_sync_write, nobody(), *block)
    see("a batch to nobody", engine.batch_transfer_sync_read, nobody(), *([n] for n in block))
    see("async to nobody", engine.batch_transfer_async_read, nobody(), *([n] for n in block))
    see("submit to nobody", engine.transfer_submit_write, nobody(), *block)


here, there = Side(1), Side(2)
topics = (starting, registering, transferring, without_waiting, managed_buffers, changes)
for topic in (*topics, absent_peers):
    topic()
print("OUTCOMES", json.dumps(outcomes), flush=True)
os._exit(0)  # Mooncake's wheel takes seconds over each engine
