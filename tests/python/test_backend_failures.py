"""A rank that disagrees, stalls, dies or leaves is an exception that names it."""

import functools
import os
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest
from ranks import cpu_only, in_group, needs_ucx, run_group

torch = pytest.importorskip("torch")
dist = torch.distributed
pytestmark = cpu_only


def fails(text):
    return pytest.raises(dist.DistBackendError, match=text)


@in_group(2)
def test_ranks_that_disagree_are_named_and_the_group_goes_on(rank, size, device):
    other = f"rank {1 - rank}"
    with fails(other):
        dist.all_reduce(torch.ones(2 + rank))
    with fails(other):
        dist.all_reduce(torch.ones(2), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][rank])
    with pytest.raises(RuntimeError, match=other):
        dist.broadcast(torch.ones(2), rank, async_op=True).get_future().wait()
    with fails(other):
        dist.all_to_all([torch.ones(1 + rank)] * 2, [torch.ones(1 + rank)] * 2)
    with fails(other):
        (dist.recv if rank else dist.send)(torch.ones(1 + rank), 1 - rank)
    with fails("rank 1") if rank == 0 else pytest.raises(ValueError, match="has 3 elements"):
        dist.all_gather_single(torch.ones(2 + rank), torch.ones(1))
    with fails("rank 1") if rank == 0 else pytest.raises(ValueError, match="has 3 tensors"):
        dist.all_gather([torch.ones(1) for _ in range(2 + rank)], torch.ones(1))
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == 2


@in_group(1)
def test_bad_arguments_say_what_is_wrong(rank, size, device):
    one = torch.ones(2)
    for text, call in {
        "has 2 tensors, and the group 1": lambda: dist.all_gather([one, one], one),
        "do not divide 2 rows": lambda: dist.all_to_all_single(one.clone(), one, [3], [2]),
        "tag is -1": lambda: dist.isend(one, 0, tag=-1),
        "bitwise|integers": lambda: dist.all_reduce(one, dist.ReduceOp.BAND),
        "takes a tensor of floats": lambda: dist.all_reduce(
            one.int(), dist.ReduceOp.PREMUL_SUM(2.0)
        ),
    }.items():
        with pytest.raises(ValueError, match=text):
            call()


@in_group(3)
def test_each_group_has_its_own_timeout(rank, size, device):
    brief = timedelta(seconds=0.3)
    pair, everyone = dist.new_group([1, 2], timeout=brief), dist.new_group()
    if rank == 1:
        with fails(r"parent's \[1, 2\].* rank 1 in a collective.* 0.3 s"):
            dist.all_reduce(torch.ones(1), group=pair)
    if rank == 0:
        with fails("rank 1, rank 2"):
            dist.monitored_barrier(everyone, brief, wait_all_ranks=True)
    dist.barrier()


def outlive(how, call, rank, size, device):
    dist.barrier()
    if rank == 1:
        {"killed": lambda: os.kill(os.getpid(), signal.SIGKILL), "exits": lambda: sys.exit(3)}.get(
            how, dist.destroy_process_group
        )()
        return
    with fails("rank 1"):
        dist.all_reduce(torch.ones(1)) if call == "collective" else dist.recv(torch.ones(1), 1)


@pytest.mark.parametrize("call", ["collective", "receive"])
@pytest.mark.parametrize(("how", "status"), [("killed", -9), ("exits", 3), ("destroys", 0)])
def test_a_rank_that_is_gone_is_named_long_before_the_timeout(how, status, call):
    function = functools.partial(outlive, how, call)
    run_group(function, statuses=[0, status], timeout=timedelta(hours=1))


def finish_one_after_another(rank, size, device):
    if rank == 0:
        return dist.send(torch.ones(100), 1)
    time.sleep(0.3)
    dist.recv(tensor := torch.zeros(100), rank - 1)
    if rank == 1:
        time.sleep(0.3)
        dist.send(tensor, 2)
    assert tensor.eq(1).all()


@pytest.mark.parametrize("transport", ["auto", pytest.param("ucx", marks=needs_ucx)])
def test_ranks_may_end_at_different_times(transport):
    run_group(finish_one_after_another, 3, variables={"IRIS_TRANSPORT": transport})


@in_group(2, timeout=timedelta(hours=1))
def test_abort_ends_a_call_and_a_new_group_works(rank, size, device):
    store = dist.distributed_c10d._get_default_store()
    if rank == 0:
        work = dist.all_reduce(torch.ones(1), async_op=True)
        aborter = threading.Timer(0.1, dist.distributed_c10d._abort_process_group)
        aborter.start()
        with fails("was aborted"):
            work.wait()
        aborter.join()
    else:
        with fails("rank 0"):
            dist.recv(torch.ones(1), 0)
        dist.destroy_process_group()
    dist.init_process_group("iris", store=store, rank=rank, world_size=size)
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == 2


@in_group(3)
def test_a_subgroup_outlives_the_default_group(rank, size, device):
    pair = dist.new_group([0, 1])
    if rank == 2:
        return dist.destroy_process_group()
    with fails("rank 2|rank 0|rank 1"):
        dist.recv(torch.ones(1), 2)
    dist.all_reduce(tensor := torch.ones(1), group=pair)
    assert tensor.item() == 2


def destroy_after_a_death(rank, size, device):
    dist.barrier()
    if rank == 1:
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.isend(torch.ones(1), 1)
    dist.destroy_process_group()


def test_destroying_does_not_raise_over_a_dead_rank():
    assert "work was lost" in run_group(destroy_after_a_death, statuses=[0, -9])


@in_group(2)
def test_destroying_completes_the_work_that_is_left(rank, size, device):
    tensors = [torch.ones(100_000) for _ in range(20)]
    for tensor in tensors:
        dist.all_reduce(tensor, async_op=True)
    try:
        raise StopIteration
    except StopIteration:
        dist.destroy_process_group()
    assert all(tensor.eq(2).all() for tensor in tensors)
