"""The library's own kernels stay in registers. They are slow to compile, so two targets serve."""

import checks
import pytest
from toolchains import GFX942, ROOT, SM_90, only

both_vendors = only(SM_90, GFX942)
THREADS, REGISTERS_OF_A_BLOCK = 512, 65536


def kernel(target, name):
    return target.compile('#include "kernels.c"\n', f"-I{ROOT / 'host/collective/kernels'}")[name]


@both_vendors
def test_the_collective_kernel_moves_vectors(target):
    code = kernel(target, "iris_collective_kernel")
    checks.moves_vectors(code, in_flight=4)
    checks.no_call(code)


@both_vendors
def test_the_collective_kernel_has_no_local_memory(target):
    checks.no_local_memory(kernel(target, "iris_collective_kernel"))


@only(SM_90)
def test_a_block_of_the_collective_kernel_fits_a_multiprocessor(target):
    assert kernel(target, "iris_collective_kernel").registers * THREADS <= REGISTERS_OF_A_BLOCK


@both_vendors
def test_the_signal_kernel_is_lean(target):
    checks.lean(kernel(target, "iris_signal_kernel"))


@both_vendors
def test_the_kernel_for_messages_stays_in_registers(target):
    code = target.compile('#include "kernel.c"\n', f"-I{ROOT / 'host/message'}")
    checks.moves_vectors(code["iris_message_kernel"], in_flight=4)
    assert "local" not in {access.space for access in code["iris_message_kernel"].accesses}
    assert code["iris_message_kernel"].registers * THREADS <= REGISTERS_OF_A_BLOCK


@only(GFX942)
def test_no_kernel_reads_its_grid_from_host_memory(target):
    text = target.assembly('#include "kernels.c"\n', f"-I{ROOT / 'host/collective/kernels'}")
    assert "dispatch_ptr 0" in text and "dispatch_ptr 1" not in text


@both_vendors
@pytest.mark.parametrize("name", ["dispatch", "combine"])
def test_the_kernels_for_experts_stay_in_registers(target, name):
    code = target.compile(f'#include "{name}.c"\n', f"-I{ROOT / 'host/fused'}")
    code = code[f"iris_{name}_kernel"]
    assert "local" not in {access.space for access in code.accesses}
    assert code.registers * THREADS <= REGISTERS_OF_A_BLOCK
