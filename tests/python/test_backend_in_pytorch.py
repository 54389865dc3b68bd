"""The tests of backends that PyTorch's wheel has, on three ranks that run one after another.

pytorch_skips.txt lists those that do not run, by reason. With UPDATE=1, this writes it.
"""

import json
import os
import sys
import unittest
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from ranks import cpu_only, run_processes

SKIPS = Path(__file__).with_name("pytorch_skips.txt")
OUR_SKIPS = {
    "test_ddp_logging_data_cpu": "PyTorch's DDP logs every backend of a package as 'custom'",
    **{
        f"test_monitored_barrier_{case}": "Matches the words of gloo's errors"
        for case in (
            "gloo",
            "gloo_rank_0_timeout",
            "gloo_subgroup",
            "wait_all_ranks",
            "failure_order",
        )
    },
}


class Name(str):
    """Passes for gloo, and gets into the tests that are only for MPI."""

    def __eq__(self, other):
        return other in ("iris", "gloo")

    def __ne__(self, other):
        return other not in ("iris", "gloo", "mpi")

    def __hash__(self):
        return hash("gloo")


def load_tests(size, folder):
    from torch.testing._internal.common_distributed import DistTestCases

    DistTestCases.backend_feature["plugin"].add("iris")
    # With any other BACKEND, the tests of subgroups ask for eight ranks.
    os.environ.update(BACKEND="mpi", INIT_METHOD="file://", WORLD_SIZE=str(size), TEMP_DIR=folder)
    with mock.patch("os.environ", {**os.environ, "BACKEND": Name("iris")}):
        from torch.testing._internal.distributed import distributed_test as suite

    class Tests(suite.DistributedTest._DistTestBase, suite.TestDistBackend.__mro__[2]):
        world_size = str(size)

    return suite, Tests


def run_one(test, name, rank, folder):
    """Why it was skipped, if it was."""
    import torch
    import torch.distributed as dist
    from torch.testing._internal.common_distributed import TEST_SKIPS

    method = getattr(test, name)
    for attribute in ("__unittest_skip_why__", "_skipped_reason"):
        if hasattr(method, attribute):
            return getattr(method, attribute)
    test.rank, test.init_method = rank, f"file://{folder}/{name}"
    torch.manual_seed(1234)
    dist.set_debug_level(dist.DebugLevel.OFF)
    options = {"rank": rank, "world_size": int(test.world_size), "timeout": timedelta(seconds=15)}
    dist.init_process_group("iris", test.init_method, **options)
    try:
        test._barrier()
        method()
        test._barrier()
    except unittest.SkipTest as skip:
        return str(skip)
    except SystemExit as skip:
        return next(each.message for each in TEST_SKIPS.values() if each.exit_code == skip.code)
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def run_all(rank, size, folder):
    suite, tests = load_tests(size, folder)
    outcomes = {}
    for name in unittest.defaultTestLoader.getTestCaseNames(tests):
        os.environ["TEMP_DIR"], suite.Barrier.barrier_id = f"{folder}/{name}.d", 0
        for part in ("barrier", "test_dir"):
            os.makedirs(f"{folder}/{name}.d/{part}", exist_ok=True)
        suite.INIT_METHOD = f"file://{folder}/{name}.again"
        outcomes[name] = OUR_SKIPS.get(name) or run_one(tests(name), name, rank, folder)
    if rank == 0:
        print(f"outcomes: {json.dumps(outcomes)}", file=sys.stderr)


@cpu_only
def test_pytorchs_own_tests_pass_or_are_listed():
    pytest.importorskip("expecttest")
    printed = run_processes(run_all, 3).split("outcomes: ")[1].splitlines()[0]
    outcomes, by_reason = json.loads(printed), defaultdict(list)
    for name, reason in outcomes.items():
        by_reason[reason and " ".join(reason.split())].append(name)
    listing = f"{len(by_reason.pop(None))} of {len(outcomes)} pass. The others are skipped.\n"
    for reason, names in sorted(by_reason.items()):
        listing += f"\n{reason}\n" + "".join(f"    {name}\n" for name in names)
    if os.environ.get("UPDATE"):
        SKIPS.write_text(listing)
    assert listing == SKIPS.read_text()
