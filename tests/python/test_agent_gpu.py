"""Agents and the NIXL layer on GPU tensors. scripts/gpu-check also runs this with expandable
segments, where a large tensor spans several of the driver's allocations."""

import os

import pytest
from agent_support import ROOT, SECONDS, output_of, run_python, start_python, until
from iris_shmem import Agent, nixl

pytestmark = pytest.mark.skipif(
    os.environ["IRIS_BACKEND"] == "cpu", reason="needs a GPU, and IRIS_BACKEND=cuda or hip"
)

# Two of PyTorch's small tensors share a block, and the large one takes 96 MiB.
SIZES = {"small": 100, "neighbour": 1000, "large": 24 << 20}

TARGET = f"""
import torch, iris_shmem
with iris_shmem.Agent("target") as agent:
    tensors = [torch.arange(n, dtype=torch.int32, device="cuda") + n for n in {[*SIZES.values()]}]
    for name, tensor in zip({[*SIZES]}, tensors):
        agent.register(tensor, name)
    torch.cuda.synchronize()
    print("METADATA", agent.metadata(), flush=True)
    assert agent.next_event({SECONDS}).data == b"negated"
    for tensor in tensors:
        n = len(tensor)
        assert torch.equal(tensor, -n - torch.arange(n, dtype=torch.int32, device="cuda"))
"""


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_another_process_reads_and_writes_tensors(torch, device):
    target = start_python("-c", TARGET)
    try:
        with Agent("initiator") as agent:
            metadata = next(line for line in target.stdout if line.startswith("METADATA"))
            peer = agent.add_peer(metadata.split()[1])
            for name, size in SIZES.items():
                tensor = torch.zeros(size, dtype=torch.int32, device=device)
                with agent.register(tensor):
                    with peer.read(tensor, peer.region(name)) as transfer:
                        pass
                    assert torch.equal(tensor.cpu(), size + torch.arange(size, dtype=torch.int32))
                    assert not transfer.info.fell_back and peer.region(name).gpu is not None
                    peer.write(tensor.neg_(), peer.region(name)).wait(SECONDS)
            peer.notify(b"negated", SECONDS)
            output_of(target)
    finally:
        target.kill()


def test_a_write_follows_the_current_stream(torch):
    with Agent("alone") as agent, torch.cuda.stream(torch.cuda.Stream()):
        source = torch.zeros(1 << 20, device="cuda")
        copy = agent.tensor(1 << 20, device="cuda")
        local, remote = agent.register(source), agent.register(copy)
        torch.cuda._sleep(200_000_000)
        source.fill_(3)
        agent.peer("alone").write(local, remote).wait(SECONDS)
    assert (copy == 3).all()


def test_nixl_gathers_shuffled_rows(torch):
    here, there = nixl.nixl_agent("here"), nixl.nixl_agent("there")
    source = torch.rand(4096, 2048, device="cuda")
    copy, order = torch.zeros_like(source), torch.randperm(4096)
    torch.cuda.synchronize()
    assert here.register_memory(copy).getType() == nixl.VRAM_SEG
    there.register_memory(source)
    name = here.add_remote_agent(there.get_agent_metadata())
    local, remote = here.prep_xfer_dlist("", list(copy)), here.prep_xfer_dlist(name, list(source))
    handle = here.make_prepped_xfer("READ", local, list(range(4096)), remote, order.numpy())
    here.transfer(handle)
    until(lambda: here.check_xfer_state(handle) == "DONE")
    assert torch.equal(copy, source[order])


def test_the_kv_cache_example():
    assert "gpu" in run_python(ROOT / "examples/agent_kv_cache.py", "--device", "cuda")


def test_a_shard_of_a_gpu_tensor_goes_to_a_file_and_back(torch, tmp_path):
    full = torch.rand(3000, 2048, device="cuda")
    shard = torch.zeros(3000, 1024, device="cuda")
    with Agent("store") as agent:
        agent.register({"full": full, "shard": shard})
        disk, itself = agent.register_file(tmp_path / "cache", shard.nbytes), agent.peer("store")
        itself.write(full[:, 1024:], disk).wait(SECONDS)
        itself.read(shard, disk).wait(SECONDS)
    assert torch.equal(shard, full[:, 1024:])
