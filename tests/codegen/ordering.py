"""The instructions that an atomic needs, after the PTX ISA and LLVM's AMDGPU memory model."""

import re
from dataclasses import dataclass, replace

import checks

ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = ["block", "device", "system"]
DEFAULT_ORDERS = {"load": "acquire", "store": "release"}
FORBIDDEN_ORDERS = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}

# Plain stores around the atomic, known by their widths, show what it is ordered against.
EARLIER, LATER, WAIT = "earlier store", "later store", "wait"


@dataclass(frozen=True)
class Atomic:
    op: str
    ctype: str
    order: str
    scope: str

    @property
    def bits(self):
        return 64 if self.ctype in ("int64_t", "uint64_t", "double") else 32

    @property
    def signed(self):
        return self.ctype.startswith("int")

    @property
    def releases(self):
        return self.order in ("release", "acq_rel", "seq_cst") and self.op != "load"

    @property
    def acquires(self):
        return self.order in ("acquire", "acq_rel", "seq_cst") and self.op != "store"

    def statement(self, explicit=True):
        values = {"load": "", "cas": "w, v, "}.get(self.op, "v, ")
        ordering = f", IRIS_{self.order.upper()}, IRIS_SCOPE_{self.scope.upper()}"
        name, tail = (f"{self.op}_explicit", ordering) if explicit else (self.op, "")
        return between_marks(
            f"iris_atomic_{name}(dev, p + i, {values}peer{tail})", self.op != "store"
        )


def between_marks(call, has_result=True):
    result = call if has_result else f"({call}, 2)"
    return f"mark[i] = 1; ((short *)out)[i] = (short){result}"


def default_form(op, ctype):
    return Atomic(op, ctype, DEFAULT_ORDERS.get(op, "acq_rel"), "system")


def all_forms(op, ctype):
    orders = [order for order in ORDERS if order not in FORBIDDEN_ORDERS.get(op, ())]
    return [Atomic(op, ctype, order, scope) for order in orders for scope in SCOPES]


def ptx_steps(atomic):
    scope = {"block": "cta", "device": "gpu", "system": "sys"}[atomic.scope]
    order, fence = atomic.order, []
    if order == "seq_cst":
        order, fence = DEFAULT_ORDERS.get(atomic.op, "acq_rel"), [f"fence.sc.{scope}"]
    sign = "s" if atomic.signed else "u"
    add = "add.f" if atomic.ctype in ("float", "double") else "add.u"
    head, tail = {
        "load": ("ld", "b"),
        "store": ("st", "b"),
        "add": ("atom", add),
        "sub": ("atom", add),
        "min": ("atom", f"min.{sign}"),
        "max": ("atom", f"max.{sign}"),
        "xchg": ("atom", "exch.b"),
    }.get(atomic.op, ("atom", f"{atomic.op}.b"))
    return [*fence, f"{head}.{order}.{scope}.global.{tail}{atomic.bits}"]


def amd_access(arch, atomic):
    scope = SCOPES.index(atomic.scope)
    if atomic.op in ("load", "store"):
        opcode = f"global_{atomic.op}_dword" + "x2" * (atomic.bits == 64)
        if arch == "gfx90a":
            return opcode + " glc" * (atomic.op == "load" and scope > 0)
        return opcode + [" sc0", " sc1", " sc0 sc1"][scope]
    sign = "s" if atomic.signed else "u"
    names = {
        "sub": "add",
        "xchg": "swap",
        "cas": "cmpswap",
        "min": sign + "min",
        "max": sign + "max",
    }
    opcode = f"global_atomic_{names.get(atomic.op, atomic.op)}" + "_x2" * (atomic.bits == 64)
    # Here glc and sc0 only ask for the old value.
    return opcode + (" glc" if arch == "gfx90a" else [" sc0", " sc0", " sc0 sc1"][scope])


AMD_RELEASE = {
    ("gfx90a", "device"): [WAIT],
    ("gfx90a", "system"): ["buffer_wbl2", WAIT],
    ("gfx942", "device"): ["buffer_wbl2 sc1", WAIT],
    ("gfx942", "system"): ["buffer_wbl2 sc0 sc1", WAIT],
}
AMD_ACQUIRE = {
    ("gfx90a", "device"): [WAIT, "buffer_wbinvl1_vol"],
    ("gfx90a", "system"): [WAIT, "buffer_invl2", "buffer_wbinvl1_vol"],
    ("gfx942", "device"): [WAIT, "buffer_inv sc1"],
    ("gfx942", "system"): [WAIT, "buffer_inv sc0 sc1"],
}


def amd_steps(arch, atomic):
    before = AMD_RELEASE.get((arch, atomic.scope), []) if atomic.releases else []
    after = AMD_ACQUIRE.get((arch, atomic.scope), []) if atomic.acquires else []
    if (atomic.op, atomic.order) == ("load", "seq_cst") and atomic.scope != "block":
        before = [WAIT]
    return [*before, amd_access(arch, atomic), *after]


def steps(target, atomic):
    own = ptx_steps(atomic) if target.nvidia else amd_steps(target.arch, atomic)
    follows = atomic.releases or atomic.order == "seq_cst"
    return [EARLIER] * follows + own + [LATER] * atomic.acquires


def trace(code):
    """The accesses, fences, cache operations and waits of a kernel, without their operands."""
    accesses = {access.line: access for access in code.accesses}
    found = []
    for line in code.lines:
        access = accesses.get(line)
        if access and access.kind == "store" and access.bytes < 4:
            found.append(EARLIER if access.bytes == 1 else LATER)
        elif access or line.startswith(("fence", "membar", "buffer_")):
            cache_bits = re.findall(r" (glc|slc|sc0|sc1|nt)\b", line)
            found.append(" ".join([line.split()[0].rstrip(";"), *cache_bits]))
        elif line.startswith("s_waitcnt") and "vmcnt(0)" in line:
            found.append(WAIT)
    return found


def contains(found, expected):
    """The steps of `expected` in their order, with any others between them."""
    remaining = iter(found)
    assert all(step in remaining for step in expected), f"{found} lacks part of {expected}"


def matches(found, expected, first=()):
    """Exactly the instructions of `first` and `expected`, and at least the waits of `expected`."""

    def firm(sequence):
        return [step for step in sequence if step not in (EARLIER, LATER, WAIT)]

    assert firm(found) == firm([*first, *expected])
    contains(found, expected)


def emulates_min_or_max(code, target, atomic):
    cas = replace(atomic, op="cas")
    expected = steps(target, cas)
    peek = "global_load_dword" + "x2" * (atomic.bits == 64)
    expected.insert(expected.index(amd_access(target.arch, cas)), peek)
    matches(trace(code), expected)
    sign = "i" if atomic.signed else "u"
    checks.repeats(code, "cmpswap")
    checks.repeats(
        code, f"v_{atomic.op}_{sign}32" if atomic.bits == 32 else f"v_cmp_[lg]._{sign}64"
    )


def implements(code, target, atomic):
    # PCIe carries no min or max, so at system scope newer compilers make a cas loop of them.
    may_loop = target.amd and atomic.op in ("min", "max") and atomic.scope == "system"
    if may_loop and any("cmpswap" in line for line in code.lines):
        emulates_min_or_max(code, target, atomic)
    else:
        matches(trace(code), steps(target, atomic))
