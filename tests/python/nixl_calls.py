"""Makes NIXL's calls one by one, and prints how each ended as JSON.

It runs on NIXL's wheel and on iris_shmem.nixl alike. With --tensors it needs PyTorch.
"""

import json
import pickle
import socket
import sys
import time

import numpy as np
from nixl import _bindings, _utils
from nixl._api import nixl_agent, nixl_agent_config, nixl_thread_sync_t

BLOCK = 256
outcomes = {}


def plain(value):
    if hasattr(value, "descCount") and hasattr(value, "getType"):
        rows = [value[i] for i in range(value.descCount())]
        return f"{type(value).__name__} {value.getType().name} {rows}"
    return type(value).__name__ if "handle" in type(value).__name__ else repr(value)


def see(name, call, *arguments, **options):
    assert name not in outcomes
    try:
        value = call(*arguments, **options)
    except Exception as error:
        kinds = [ValueError] if isinstance(error, ValueError) else type(error).__mro__
        kind = next(kind for kind in kinds if kind.__module__ != "iris_shmem")
        outcomes[name] = f"raises {kind.__name__}"
        return None
    outcomes[name] = plain(value)
    return value


def until(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return value


class Side:
    def __init__(self, name, seed, **options):
        self.agent = nixl_agent(name, nixl_agent_config(**options))
        self.data = np.random.default_rng(seed).integers(0, 256, (16, BLOCK), np.uint8)
        self.base = self.data.ctypes.data
        self.rows = [(self.base + i * BLOCK, BLOCK, 0) for i in range(16)]
        self.registered = self.agent.register_memory([(self.base, 16 * BLOCK, 0, "")], "DRAM")

    def descs(self, *indices):
        return self.agent.get_xfer_descs([self.rows[i] for i in indices], "DRAM")

    def finish(self, handle, *message):
        assert self.agent.transfer(handle, *message) in ("DONE", "PROC")
        return until(lambda: self.agent.check_xfer_state(handle) == "DONE")

    def notifs(self):
        return until(self.agent.get_new_notifs)


def pair(name, **options):
    here, there = Side(name + "-here", 1, **options), Side(name + "-there", 2)
    here.agent.add_remote_agent(there.agent.get_agent_metadata())
    return here, there


def creation():
    see("default config", lambda: sorted(vars(nixl_agent_config()).items()))
    see("bad sync mode", nixl_agent_config, sync_mode=1)
    see("sync modes", lambda: list(nixl_thread_sync_t.__members__))
    see("empty name", nixl_agent, "")
    agent = nixl_agent("bare", nixl_agent_config(backends=[]))
    see("name", lambda: agent.name)
    see("UCX is a plugin", lambda: "UCX" in agent.get_plugin_list())
    see("plugin memory", agent.get_plugin_mem_types, "UCX")
    for query in ("plugin_mem_types", "plugin_params", "backend_mem_types", "backend_params"):
        see(f"{query} of nothing", getattr(agent, "get_" + query), "NOTHING")
    see("memory before the backend", agent.get_backend_mem_types, "UCX")
    address = _utils.malloc_passthru(64)
    see("page alignment", lambda: address % 4096)
    see("register without backend", agent.register_memory, [(address, 64, 0, "")], "DRAM")
    see("unknown backend", agent.create_backend, "NOTHING")
    see("create backend", agent.create_backend, "UCX", {"num_threads": "0"})
    see("create it again", agent.create_backend, "UCX")
    see("backend memory", agent.get_backend_mem_types, "UCX")
    see("backend parameters", agent.get_backend_params, "UCX")
    see("fill", _utils.ba_buf, address, 64)
    see("verify", _utils.verify_transfer, address, address + 32, 32)
    see("free", _utils.free_passthru, address)


def lists():
    agent = nixl_agent("lists")
    rows = [(4096, 8, 0), (64, 16, 1)]
    with_meta = [(4096, 8, 0, "a"), (64, 16, 1, b"\xff")]
    forms = {
        "triples": rows,
        "quadruples": with_meta,
        "a tuple of triples": tuple(rows),
        "lists": [list(row) for row in rows],
        "mixed lengths": [rows[0], (1, 2)],
        "a negative": [(-1, 8, 0)],
        "a float": [(1.5, 8, 0)],
        "numpy integers": [tuple(np.array(rows)[0])],
        "nothing": [],
        "text": "abc",
        "int64": np.array(rows),
        "uint64": np.array(rows, np.uint64),
        "int32": np.array(rows, np.int32),
        "column-major": np.asfortranarray(rows),
        "two columns": np.array(rows)[:, :2],
        "one dimension": np.array(rows[0]),
    }
    for name, form in forms.items():
        see(f"xfer list of {name}", agent.get_xfer_descs, form, "DRAM")
        see(f"reg list of {name}", agent.get_reg_descs, form, "cuda")
    see("no type", agent.get_xfer_descs, rows)
    see("unknown type", agent.get_xfer_descs, rows, "RAM")
    xfer, reg = agent.get_xfer_descs(rows, "cpu"), agent.get_reg_descs(with_meta, "DRAM")
    see("ready list", lambda: agent.get_xfer_descs(xfer) is xfer)
    see("reg list as xfer list", agent.get_xfer_descs, reg)
    see("xfer list as reg list", agent.get_reg_descs, xfer)
    see("trim", lambda: reg.trim() == xfer)
    see("meta is ignored", lambda: reg == agent.get_reg_descs(np.array(rows), "DRAM"))
    see("type counts", lambda: xfer == agent.get_xfer_descs(rows, "VRAM"))
    see("unlike kinds", lambda: xfer == reg)
    see("empty is true", lambda: bool(_bindings.nixlXferDList(_bindings.DRAM_SEG)))
    see("sized", _bindings.nixlXferDList(_bindings.VRAM_SEG, 2).descCount)
    for name, descs, extra in (("xfer", xfer, (1, 2, 3)), ("reg", reg, (1, 2, 3, "c"))):
        see(f"{name} round trip", agent.deserialize_descs, agent.get_serialized_descs(descs))
        see(f"{name} pickled by the user", pickle.loads, pickle.dumps(descs))
        see(f"{name} length", len, descs)
        see(f"{name} absent", descs.index, extra)
        descs.append(extra)
        see(f"{name} index", descs.index, extra)
        descs[0] = extra
        descs.remDesc(1)
        see(f"{name} edited", lambda descs=descs: descs)
        descs.clear()
        see(f"{name} cleared", descs.isEmpty)


def tensors():
    import torch

    agent = nixl_agent("tensors")
    grid = torch.zeros(4, 6, dtype=torch.bfloat16)

    def offsets(make, source):
        descs = make(source)
        return descs and [
            (descs[i][0] - grid.data_ptr(), *descs[i][1:]) for i in range(descs.descCount())
        ]

    forms = {"a tensor": grid[1:], "rows": list(grid), "a column": grid[:, 0]}
    forms["a row and a column"] = [grid[0], grid[:, 0]]
    for name, form in forms.items():
        see(f"xfer list of {name}", offsets, agent.get_xfer_descs, form)
        see(f"reg list of {name}", offsets, agent.get_reg_descs, form)


def metadata():
    here, there = Side("meta-here", 1), Side("meta-there", 2)
    agent, name = here.agent, there.agent.name
    see("not yet known", agent.check_remote_metadata, name)
    see("notify a stranger", agent.send_notif, name, b"x")
    see("connect to a stranger", agent.make_connection, name)
    see("remove a stranger", agent.remove_remote_agent, name)
    see("garbage", agent.add_remote_agent, b"garbage")
    see("own metadata", agent.add_remote_agent, agent.get_agent_metadata())
    see("register malformed", agent.register_memory, [(1, 2, 3)], "DRAM")
    see("register storage", agent.register_memory, [(0, 8, 0, "")], "FILE")
    see("register elsewhere", agent.register_memory, here.registered, backends=["NOTHING"])
    late = np.zeros(64, np.uint8)
    late_reg = there.agent.get_reg_descs([(late.ctypes.data, 64, 0, "")], "DRAM")
    see("partial of unregistered", there.agent.get_partial_agent_metadata, late_reg)
    see("deregister unregistered", there.agent.deregister_memory, late_reg)
    there.agent.register_memory(late_reg)
    see("add partial", agent.add_remote_agent, there.agent.get_partial_agent_metadata(late_reg, 1))
    see("knows the part", agent.check_remote_metadata, name, late_reg.trim())
    see("lacks the rest", agent.check_remote_metadata, name, there.descs(0))
    agent.add_remote_agent(there.agent.get_partial_agent_metadata(there.registered))
    see("parts add up", agent.check_remote_metadata, name, there.descs(0))
    see("the first part stays", agent.check_remote_metadata, name.encode(), late_reg.trim())
    see("add in full", agent.add_remote_agent, there.agent.get_agent_metadata())
    see("connect", agent.make_connection, name)
    see("remove", agent.remove_remote_agent, name.encode())
    see("forgotten", agent.check_remote_metadata, name)
    see("deregister", there.agent.deregister_memory, late_reg)


def listeners():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"enable_listen_thread": True}
    server = Side("server", 1, listen_port=port, **options).agent
    see("port in use", nixl_agent, "second", nixl_agent_config(listen_port=port, **options))
    client = Side("client", 2, listen_port=0, **options).agent
    see("send", client.send_local_metadata, "127.0.0.1", port)
    see("fetch", client.fetch_remote_metadata, "server", "127.0.0.1", port)
    see("sent", until, lambda: server.check_remote_metadata("client"))
    see("fetched", until, lambda: client.check_remote_metadata("server"))
    see("invalidate", client.invalidate_local_metadata, "127.0.0.1", port)
    see("invalidated", until, lambda: not server.check_remote_metadata("client"))
    see("no metadata server", client.send_local_metadata)


def transfers():
    here, there = pair("plain", capture_telemetry=True)
    agent, name = here.agent, there.agent.name
    make = agent.initialize_xfer
    see("unknown operation", make, "COPY", here.descs(0), there.descs(0), name)
    see("unknown peer", make, "READ", here.descs(0), there.descs(0), "nobody")
    see("unequal counts", make, "READ", here.descs(0), there.descs(0, 1), name)
    see("swapped lists", make, "READ", there.descs(0), here.descs(0), name)
    see("tuples for lists", make, "READ", here.rows, there.rows, name)
    short = agent.get_xfer_descs([(there.base, 8, 0)], "DRAM")
    see("unequal sizes", make, "READ", here.descs(0), short, name)
    other_device = agent.get_xfer_descs([(there.base, BLOCK, 1)], "DRAM")
    see("another device", make, "READ", here.descs(0), other_device, name)
    handle = see("initialize", make, "READ", here.descs(0, 5), there.descs(7, 2), name, b"first")
    see("state before posting", agent.check_xfer_state, handle)
    see("telemetry before posting", agent.get_xfer_telemetry, handle)
    see("backend of a transfer", agent.query_xfer_backend, handle)
    here.finish(handle)
    see("read", np.array_equal, here.data[[0, 5]], there.data[[7, 2]])
    see("notification", there.notifs)
    figures = agent.get_xfer_telemetry(handle)
    see("telemetry", lambda: (figures.totalBytes, figures.descCount, type(figures.xferDuration)))
    see("telemetry's clock", lambda: 0 <= time.monotonic() - figures.startTime / 1e6 < 60)
    here.finish(handle, "second")
    see("a new message", there.notifs)
    here.finish(handle)
    see("the new message stays", there.notifs)
    see("release", agent.release_xfer_handle, handle)
    see("release again", agent.release_xfer_handle, handle)

    for message in (b"tag-1", "tag-2", b"other"):
        agent.send_notif(name, message)
    done = there.agent.check_remote_xfer_done
    see("inside", until, lambda: done(agent.name, b"the", tag_is_prefix=False))
    see("prefix", done, agent.name, b"tag")
    see("no such tag", done, agent.name, b"ag")
    see("kept apart", there.agent.get_new_notifs)
    see("the rest", there.agent.update_notifs)
    agent.send_notif(name, b"")
    see("empty message", there.notifs)
    agent.send_notif(agent.name, b"to myself")
    see("message to oneself", here.notifs)


def prepared():
    here, there = pair("prepared")
    agent, name = here.agent, there.agent.name
    prep, make = agent.prep_xfer_dlist, agent.make_prepped_xfer
    see("prep for a stranger", prep, "nobody", there.rows, "DRAM")
    see("prep unregistered", prep, name, [(there.base + 1, 16 * BLOCK, 0)], "DRAM")
    local = see("prep local", prep, "NIXL_INIT_AGENT", here.rows, "DRAM")
    remote = see("prep remote", prep, name.encode(), np.array(there.rows), "DRAM")
    see("swapped sides", make, "READ", remote, [0], local, [0])
    for label, indices in {
        "beyond": [16],
        "negative": [-1],
        "two for one": [0, 1],
        "a tuple": (0,),
        "int64": np.array([0]),
        "uint8": np.array([0], np.uint8),
        "two dimensions": np.array([[0]]),
        "None": None,
    }.items():
        see(f"indices: {label}", make, "READ", local, indices, remote, [0])
    see("no indices", make, "READ", local, [], remote, [])
    handle = make("WRITE", local, np.array([3, 1], np.int32), remote, [0, 9], notif_msg=b"w")
    here.finish(handle)
    see("written when notified", lambda: (there.notifs(), (here.data[1] == there.data[9]).all()))
    see("telemetry that is off", agent.get_xfer_telemetry, handle)

    def runs(stride, count):
        return np.array([(there.base, BLOCK, 0, stride, count), (*there.rows[1], BLOCK, 2)])

    see("runs without a type", prep, name, runs(BLOCK, 2))
    see("a run of nothing", prep, name, runs(BLOCK, 0), "DRAM")
    see("a run that overlaps", prep, name, runs(1, 2), "DRAM")
    see("a run past the end", prep, name, runs(BLOCK, 17), "DRAM")
    strided = see("runs", prep, name, runs(3 * BLOCK, 4), "DRAM")
    here.finish(make("READ", local, [10, 11, 12], strided, [2, 3, 5]))
    see("read from runs", np.array_equal, here.data[10:13], there.data[[6, 9, 2]])
    own = prep(agent.name, here.rows, "DRAM")
    here.finish(make("WRITE", local, [14], own, [15]))
    see("loopback", np.array_equal, here.data[14], here.data[15])
    agent.remove_remote_agent(name)
    see("select after removal", make, "READ", local, [0], remote, [0])
    see("post after removal", agent.transfer, handle)
    see("release after removal", agent.release_xfer_handle, handle)
    see("release list", agent.release_dlist_handle, remote)
    see("release list again", agent.release_dlist_handle, remote)


for topic in (creation, lists, metadata, listeners, transfers, prepared):
    topic()
if "--tensors" in sys.argv:
    tensors()
print("OUTCOMES", json.dumps(outcomes), flush=True)
