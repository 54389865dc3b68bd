"""Run by mpirun, on the CPU or a stand-in driver. It prints "passed" on each rank."""

import ctypes
import gc
import sys
import types

import iris_shmem
import numpy as np
import pytest
from iris_shmem._core import span_of

shmem = iris_shmem.iris(4 << 20)  # finds MPI by the launcher's variables alone
MPI = sys.modules["mpi4py.MPI"]
rank, peer = shmem.get_rank(), 1 - shmem.get_rank()
assert (rank, shmem.get_num_ranks()) == (MPI.COMM_WORLD.rank, 2)
assert iris_shmem.iris(1 << 20, group=MPI.COMM_SELF).num_ranks == 1

if shmem.backend == "cpu":
    for attempts in [(1, 0), (1, 2)]:  # each leaves a gather pending
        for turn in (0, 1):
            for _ in range(attempts[turn] * (turn == rank)):
                with pytest.raises(iris_shmem.TimeoutError):
                    iris_shmem.iris(1 << 20, timeout=0.05)
            shmem.barrier()
        iris_shmem.iris(1 << 20).close()


def values_of(rank):
    return np.arange(5000, dtype=np.int32) * (rank + 2)


def fetch(buffer, rank):
    result = np.empty(buffer.shape, buffer.dtype)
    shmem.read(result, buffer, rank)
    return result


buffer = shmem.buffer(5000, "int32")
shmem.write(buffer, values_of(rank), peer)
shmem.barrier()
assert (fetch(buffer, rank) == values_of(peer)).all()
shmem.all_reduce(buffer)
assert (fetch(buffer, rank) == values_of(0) + values_of(1)).all()


def follow_the_current_stream():
    """PyTorch cannot run on a stand-in, so this plays its part: naming the current stream."""
    driver, streams = ctypes.CDLL("libcuda.so.1"), [ctypes.c_void_p(), ctypes.c_void_p()]
    device, primary = ctypes.c_int(), ctypes.c_void_p()
    assert driver.cuDeviceGet(ctypes.byref(device), rank) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(primary), device) == 0
    assert driver.cuCtxPushCurrent_v2(primary) == 0
    assert [driver.cuStreamCreate(ctypes.byref(stream), 1) for stream in streams] == [0, 0]
    sys.modules["torch"] = types.SimpleNamespace(
        cuda=types.SimpleNamespace(is_initialized=lambda: True, is_current_stream_capturing=bool),
        _C=types.SimpleNamespace(_cuda_getCurrentRawStream=lambda gpu: streams[0].value),
    )
    sys.modules["iris_shmem._collectives"].tensor_calls = lambda: None
    sys.modules["iris_shmem._rank"].tensor_calls = lambda: None
    sys.modules["iris_shmem._memory"].tensor_calls = lambda: None
    for _ in range(4):
        if rank == 1:
            MPI.COMM_WORLD.Barrier()
        shmem.all_reduce(buffer)  # returns on rank 0 before rank 1 has begun
        if rank == 0:
            MPI.COMM_WORLD.Barrier()
        streams.reverse()
    shmem.barrier()
    assert (fetch(buffer, rank) == 16 * (values_of(0) + values_of(1))).all()

    with pytest.raises((iris_shmem.ArgumentError, iris_shmem.MismatchError), match="device|failed"):
        shmem.all_reduce(values_of(0) if rank else buffer)
        shmem.synchronize()
    del sys.modules["torch"]


if shmem.backend != "cpu":
    vendor = {"cuda": 2, "hip": 10}[shmem.backend]
    assert buffer.__dlpack_device__() == (vendor, rank) and shmem.device == f"cuda:{rank}"
    assert buffer.__cuda_array_interface__["typestr"] == "<i4"
    assert span_of(buffer) == (buffer.address, 20000)
    with pytest.raises(BufferError, match="GPU memory"):
        np.asarray(buffer)
    with pytest.raises(iris_shmem.UnsupportedError, match="NumPy cannot"):
        shmem.array(1)
if shmem.backend == "cuda":
    follow_the_current_stream()

# A stand-in aborts if a heap is freed while a peer maps it.
for round in range(3):
    shmem.write(buffer, values_of(rank) + round, rank)
    theirs = shmem.peer_view(buffer, peer)
    shmem.close()
    if rank == round % 2:
        theirs = None
    del buffer
    gc.collect(0)
    shmem = iris_shmem.iris(4 << 20)
    buffer = shmem.buffer(5000, "int32")
    if theirs is not None:
        shmem.write(buffer, theirs, rank)
        assert (fetch(buffer, rank) == values_of(peer) + round).all()
shmem.close()
print("passed")
