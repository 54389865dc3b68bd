"""Compiles the kernels of AMD's surface for sm_90 and gfx942, with whichever Triton is first."""

import amd_kernels
import triton
from iris_shmem.ops import _kernels
from triton.backends.compiler import GPUTarget

MATRIX = ("*bf16", "i32", "i32")
TYPES = dict.fromkeys(("source", "target", "inbox", "bias"), "*bf16")
TYPES |= dict.fromkeys(("cells", "locks", "arrived"), "*i32")
TYPES |= dict.fromkeys(("bases", "context", "times"), "*i64")
TYPES |= {"a": MATRIX, "b": MATRIX, "c": MATRIX, "sizes": ("i32",) * 3}
CONSTANTS = {"RANK": 1, "RANKS": 8, "BM": 64, "BN": 64, "BK": 32, "PRECISION": None, "SHARES": True}

multiplications = (
    _kernels.gather_and_multiply,
    _kernels.multiply_and_gather,
    _kernels.multiply_and_reduce,
)
jobs = [(kernel, None) for kernel in (*multiplications, amd_kernels.every_method)]
jobs += [(amd_kernels.on_tiles, call) for call in amd_kernels.TILE_CALLS]
targets = GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)
for index, (kernel, call) in enumerate(jobs):
    constants = {n: v for n, v in (CONSTANTS | {"CALL": call}).items() if n in kernel.arg_names}
    signature = {
        n: "constexpr" if n in constants else TYPES.get(n, "i32") for n in kernel.arg_names
    }
    for target in [targets[index % 2]] if call else targets:
        code = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), target).asm
        if kernel in multiplications:
            assert "wgmma" in code.get("ptx", "") or "mfma" in code["amdgcn"], kernel
print("compiled by", triton.__version__)
