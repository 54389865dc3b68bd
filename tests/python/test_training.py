"""examples/train.py: DDP, FSDP2, tensor parallelism, a pipeline and a checkpoint, as on gloo."""

import sys

import pytest
from ranks import SOURCE, run_program


@pytest.mark.parametrize("flags", [[], ["--compile", "aot_eager"]], ids=["eager", "compiled"])
def test_the_example_trains_to_gloos_losses(flags, tmp_path, torch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = ["--standalone", "--local-addr", "127.0.0.1"]
    output = run_program(*torchrun, *local, SOURCE / "examples/train.py", *flags, cwd=tmp_path)
    assert output.count("as on gloo") == 5
