"""Cuts PTX and AMD assembly into kernels, and tells what their instructions do to memory."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass

AMD_BYTES = {"byte": 1, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}


@dataclass(frozen=True)
class Access:
    kind: str  # load, store or atomic
    space: str  # global, generic, local or shared
    bytes: int
    line: str


@dataclass(frozen=True)
class Code:
    lines: tuple  # instructions and labels, without comments
    accesses: tuple  # reading the kernel's arguments does not count
    stack_bytes: int  # spills included
    registers: int = 0  # of a thread; counted only for NVIDIA

    def having(self, kind):
        return [access for access in self.accesses if access.kind == kind]


def clean(body, comment):
    lines = (" ".join(line.split(comment)[0].split()) for line in body.splitlines())
    return tuple(line for line in lines if line and (line[0] != "." or line.endswith(":")))


def ptx_accesses(lines):
    kinds = {"ld": "load", "ldu": "load", "st": "store", "atom": "atomic", "red": "atomic"}
    for line in lines:
        head, *parts = line.split()[0].split(".")
        if head in kinds and not parts[0].startswith("param"):
            space = next((p for p in parts if p in ("global", "local", "shared")), "generic")
            lanes = next((int(p[1:]) for p in parts if re.fullmatch(r"v\d", p)), 1)
            yield Access(kinds[head], space, lanes * int(parts[-1][1:]) // 8, line)


@functools.cache
def parse_ptx(text, ptxas_report):
    frames = dict(re.findall(r"Function properties for (\w+)\n(.*stack frame.*)", ptxas_report))
    registers = dict(
        re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", ptxas_report, re.DOTALL)
    )
    kernels = {}
    for name, body in re.findall(
        r"^\.visible \.entry (\w+)\(.*?^\{(.*?)^\}$", text, re.MULTILINE | re.DOTALL
    ):
        # Without its predicate, every line starts with its opcode.
        lines = clean(re.sub(r"@!?%p\d+", "", body), "//")
        stack_bytes = sum(map(int, re.findall(r"\d+", frames[name])))
        kernels[name] = Code(lines, tuple(ptx_accesses(lines)), stack_bytes, int(registers[name]))
    return kernels


def scalar_registers(operand):
    match = re.fullmatch(r"s\[?(\d+)(?::(\d+)\])?", operand)
    return set(range(int(match[1]), int(match[2] or match[1]) + 1)) if match else set()


def amd_accesses(lines):
    spaces = {"global": "global", "flat": "generic", "scratch": "local", "buffer": "local"}
    # One opcode reads both arguments and global memory. An address of arguments stems from a
    # register that the kernel started with; any other was itself loaded.
    from_entry = set(range(16))
    at_label = defaultdict(set)
    for line in lines:
        opcode, *operands = line.replace(",", " ").split()
        if opcode.startswith(("s_branch", "s_cbranch")):
            at_label[operands[0] + ":"] |= from_entry
        from_entry = from_entry | at_label[opcode]
        match = re.fullmatch(r"(global|flat|scratch|buffer|s)_(load|store|atomic)_(\w+)", opcode)
        if match:
            unit, kind, rest = match.groups()
            if kind == "atomic":
                size = 8 if rest.endswith(("x2", "64")) else 4
            else:
                size = AMD_BYTES.get(re.sub(r"^[us](?=byte|short)|_d16.*", "", rest), 32)
            if unit != "s" or not scalar_registers(operands[1]) & from_entry:
                yield Access(kind, spaces.get(unit, "global"), size, line)
        if operands and not opcode.startswith(("s_cmp", "s_bitcmp")):
            written = scalar_registers(operands[0])
            derived = not match and any(scalar_registers(o) & from_entry for o in operands[1:])
            from_entry = from_entry | written if derived else from_entry - written


@functools.cache
def parse_amd(text):
    names = set(re.findall(r"\.amdhsa_kernel (\w+)", text))
    kernels = {}
    for part in text.split("; -- Begin function ")[1:]:
        name = part.split()[0]
        if name in names:
            lines = clean(re.split(r"\.section\s+\.rodata", part.split(f"\n{name}:")[1])[0], ";")
            stack_bytes = int(re.search(r"; ScratchSize: (\d+)", part)[1])
            kernels[name] = Code(lines, tuple(amd_accesses(lines)), stack_bytes)
    return kernels
