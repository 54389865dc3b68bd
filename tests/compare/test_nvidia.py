"""The counting of device code, and which contenders run on which GPUs."""

import sys
from functools import partial
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from compare import gpu, sass  # noqa: E402
from compare.nvidia import Gpu, find_library  # noqa: E402
from compare.plan import Group  # noqa: E402
from compare.results import Results  # noqa: E402
from compare.rounds import set_up  # noqa: E402
from compare.workshop import Unavailable, Workshop  # noqa: E402

LISTING = """
        /*0000*/                   LDC R1, c[0x0][0x28] ;   /* 0x00000a00ff017b82 */
                                                            /* 0x000fe20000000800 */
        /*0010*/              @!P0 BRA 0x10 ;               /* 0x0000000400b08947 */
        /*0020*/                   BRA 0x0 ;                /* 0x0000000400b08947 */
        /*10030*/                  EXIT ;                   /* 0x000000000000794d */
        /*10040*/                  BRA 0x10040;             /* 0xfffffffc00fc7947 */
        /*10050*/                  NOP;                     /* 0x0000000000007918 */
"""


def test_only_padding_is_left_out_of_the_instructions() -> None:
    assert sass.count_instructions(LISTING) == 4


def test_registers_are_those_of_the_named_kernel() -> None:
    usage = " Function put_signal:\n  REG:28 STACK:0\n Function put:\n  REG:32 STACK:0\n"
    assert sass.count_registers(usage, "put") == 32


def test_a_library_is_found_with_its_version_or_missed_with_the_reason(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("NCCL_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match="NCCL_HOME is .*no include/nccl.h"):
        find_library("NCCL")
    (tmp_path / "include").mkdir()
    macros = "MAJOR 2", "MINOR 28", "PATCH 9", "VERSION_CODE 22809"
    (tmp_path / "include/nccl.h").write_text("".join(f"#define NCCL_{m}\n" for m in macros))
    assert find_library("NCCL").version == "2.28.9"


@pytest.mark.parametrize(("count", "waiting"), [(1, ["Iris"]), (2, ["Iris", "NVSHMEM", "NCCL"])])
def test_peers_wait_for_each_other_only_on_two_gpus(
    count: int, waiting: list[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(gpu, "compile_program", lambda *_: None)
    group = Group("gpu", "", partial(gpu.runs, [Gpu("a GPU", "sm_90")] * count, tmp_path), [])
    results = Results("gpu", 1, "")
    ready = set_up(group, Workshop(tmp_path), results)
    assert [run.contender for run in ready if "waiting" in run.command] == waiting
    assert len(results.failures) == 3 - len(waiting)
    assert not any(failure.fatal for failure in results.failures)
