"""What the Triton calls compile to for sm_90 and gfx942. No GPU is needed."""

import os
import re

import pytest

kernels = pytest.importorskip("triton_kernels_under_test", exc_type=ImportError)
triton = kernels.triton

pytestmark = [
    pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="the interpreter compiles nothing"),
    pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION"),
]

TARGETS = {"ptx": ("cuda", 90, 32), "amdgcn": ("hip", "gfx942", 64)}
NUMBERS = ("count", "rank", "peer", "third", "value")


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


def compile_for(target, kernel, element, **constants):
    """The instructions, with the specialisations of a launch on small, aligned tensors."""
    signature = {name: "i32" if name in NUMBERS else f"*{element}" for name in kernel.arg_names}
    signature |= {"bases": "*i64"} | dict.fromkeys(constants, "constexpr")
    facts = {}
    for index, (name, kind) in enumerate(signature.items()):
        small = [["tt.pointer_range", 32]] if kind[0] == "*" and target == "amdgcn" else []
        if kind[0] == "*" or name == "count":
            facts[index,] = [["tt.divisibility", 16], *small]
    source = triton.compiler.ASTSource(kernel, signature, constants, facts)
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget(*TARGETS[target]))
    lines = (re.split("//|;", line)[0].strip() for line in compiled.asm[target].splitlines())
    return "\n".join(line for line in lines if line and line[0] != ".")


def stores(target, code):
    """Without those that tell the host of a peer that is not mapped."""
    pattern = r"st\.global\S*" if target == "ptx" else r"\w+_store\S*"
    return set(re.findall(pattern, code)) - {"st.global.b32", "global_store_dword"}


def comes_in_order(code, *patterns):
    return re.search(r"(?s:.*)".join(patterns), code)


@pytest.mark.parametrize("element", ["i8", "fp8e5", "bf16", "i32", "fp64"])
def test_remote_accesses_are_16_bytes_wide_with_whole_addresses(target, element):
    code = compile_for(target, kernels.move, element, CALL="copy", BLOCK=4096)
    if target == "ptx":
        assert re.search(r"ld\.global\.(v4\.b32|v2\.b64)", code)
        assert stores(target, code) in (
            {"st.global.v4.b32"},
            {"st.global.v2.b64"},
        )
    else:  # a buffer instruction has a 32-bit offset, which cannot reach a peer
        assert "global_load_dwordx4" in code and "buffer_" not in code
        assert stores(target, code) == {"global_store_dwordx4"}


def test_a_pointer_that_the_kernel_has_cast_keeps_its_whole_address():
    code = compile_for("amdgcn", kernels.store_as_floats, "i32")
    assert "global_store_dwordx4" in code and "buffer_" not in code


@pytest.mark.parametrize("call", ["load", "store", "get", "put"])
def test_each_move_has_one_remote_side(target, call):
    code = compile_for(target, kernels.move, "fp16", CALL=call, BLOCK=4096)
    side = "load" if call in ("load", "get") else "store"
    wide = {"load": "ld.global.v4", "store": "st.global.v4"}[side]
    assert (wide if target == "ptx" else f"global_{side}_dwordx4") in code


def test_tiles_take_hints_and_cache_modifiers(target):
    code = compile_for(target, kernels.move_tile, "fp16")
    patterns = {
        "ptx": [r"ld\.global\.cg\.v4", r"st\.global\.wt\.v4"],
        "amdgcn": ["global_load_dwordx4.* nt", "global_store_dwordx4.* sc0 sc1"],
    }
    assert comes_in_order(code, *patterns[target])


def is_ordered_for_the_system(target, code):
    if target == "ptx":
        atomics = re.findall(r"atom\.\S*", code)
        return atomics and all(".sys" in name and ".acq_rel" in name for name in atomics)
    return comes_in_order(code, "buffer_wbl2 sc0 sc1", "global_atomic.* sc1", "buffer_inv sc0 sc1")


@pytest.mark.parametrize("call", ["add", "sub", "min", "max", "xchg", "and", "or", "xor", "cas"])
def test_atomics_are_acquire_release_at_system_scope(target, call):
    code = compile_for(target, kernels.atomic, "i32", CALL=call, BLOCK=256)
    assert is_ordered_for_the_system(target, code)


def test_a_weaker_atomic_can_be_asked_for(target):
    code = compile_for(target, kernels.atomic, "i32", CALL="weak", BLOCK=256)
    assert "atom" in code and not is_ordered_for_the_system(target, code)


@pytest.mark.parametrize("op", ["set", "add"])
def test_a_signal_follows_every_threads_stores_and_releases(target, op):
    code = compile_for(target, kernels.send, "i64", OP=op)
    patterns = {
        "ptx": [r"st\.global", r"bar\.sync", r"(sys\.release|release\.sys)"],
        "amdgcn": [
            "global_store",
            r"vmcnt\(0\)",
            "s_barrier",
            "buffer_wbl2 sc0 sc1",
            "global_.* sc1",
        ],
    }
    assert comes_in_order(code, *patterns[target])


@pytest.mark.parametrize("element", ["i32", "u64"])
def test_a_wait_acquires_and_reads_the_clock_past_the_caches(target, element):
    code = compile_for(target, kernels.await_flag, element, CMP="ge")
    patterns = {
        "ptx": [r"sys\.relaxed", r"ld\.volatile\.global\.b64", r"sys\.acquire", r"bar\.sync"],
        "amdgcn": ["_load_dwordx2.* sc0 sc1", "buffer_inv sc0 sc1", "s_barrier"],
    }
    assert comes_in_order(code, *patterns[target])


def test_a_misspelt_choice_does_not_compile():
    for kernel, choice in ((kernels.await_flag, {"CMP": ">="}), (kernels.send, {"OP": "or"})):
        with pytest.raises(triton.CompilationError) as caught:
            compile_for("ptx", kernel, "i64", **choice)
        cause = caught.value
        while cause.__cause__:
            cause = cause.__cause__
        assert "must be" in cause.error_message


def test_checking_the_peer_takes_next_to_no_shared_memory():
    code = compile_for("ptx", kernels.move, "i32", CALL="store", BLOCK=8192)
    assert code.count("st.shared") <= 4


def test_a_marked_range_reads_the_gpus_clock(target):
    code = compile_for(target, kernels.marks_a_range, "i32")
    assert code.count("%globaltimer" if target == "ptx" else "s_memrealtime") == 2
