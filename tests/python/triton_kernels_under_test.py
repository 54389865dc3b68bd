"""Kernels that the tests both run and compile."""

import iris_shmem as iris
import triton
import triton.language as tl


@triton.jit
def move(source, target, count, rank, peer, third, bases, CALL: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < count
    if CALL == "load":
        tl.store(target + at, iris.load(source + at, rank, peer, bases, mask=mask, other=0))
    elif CALL == "store":
        iris.store(target + at, tl.load(source + at), rank, peer, bases, mask=mask)
    elif CALL == "get":
        iris.get(source + at, target + at, rank, peer, bases, mask=mask)
    elif CALL == "put":
        iris.put(source + at, target + at, rank, peer, bases, mask=mask)
    else:
        iris.copy(source + at, target + at, peer, third, rank, bases, mask=mask)


@triton.jit
def move_tile(source, target, rank, peer, bases):
    at = tl.arange(0, 32)[:, None] * 256 + tl.arange(0, 64)[None, :]
    tile = iris.load(source + at, rank, peer, bases, cache_modifier=".cg", hint=(1, 16))
    iris.store(target + at, tile, rank, peer, bases, cache_modifier=".wt")


@triton.jit
def atomic(cells, values, old, count, rank, peer, bases, CALL: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < count
    cell, value = cells + at, tl.load(values + at)
    if CALL == "add":
        before = iris.atomic_add(cell, value, rank, peer, bases, mask)
    elif CALL == "sub":
        before = iris.atomic_sub(cell, value, rank, peer, bases, mask)
    elif CALL == "min":
        before = iris.atomic_min(cell, value, rank, peer, bases, mask)
    elif CALL == "max":
        before = iris.atomic_max(cell, value, rank, peer, bases, mask)
    elif CALL == "xchg":
        before = iris.atomic_xchg(cell, value, rank, peer, bases, mask)
    elif CALL == "and":
        before = iris.atomic_and(cell, value, rank, peer, bases, mask)
    elif CALL == "or":
        before = iris.atomic_or(cell, value, rank, peer, bases, mask)
    elif CALL == "xor":
        before = iris.atomic_xor(cell, value, rank, peer, bases, mask)
    elif CALL == "cas":
        before = iris.atomic_cas(cell, 0, value, rank, peer, bases)
    else:
        before = iris.atomic_add(cell, value, rank, peer, bases, mask, sem="relaxed", scope="gpu")
    tl.store(old + at, before, mask)


@triton.jit
def contend(counter, seats, won, rank, bases, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    iris.atomic_add(counter + at * 0, 1, rank, 0, bases)
    tl.store(won + at, 1, iris.atomic_cas(seats + at, 0, rank + 1, rank, 0, bases) == 0)


@triton.jit
def exchange(inbox, flags, received, rounds, rank, peer, bases, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    done = 0
    while done < rounds:
        iris.store(inbox + at, at * (done + 1) + rank, rank, peer, bases)
        iris.signal(flags, done + 1, rank, peer, bases)
        iris.wait(flags, done + 1, bases, "eq")
        tl.store(received + done * BLOCK + at, tl.load(inbox + at))
        iris.signal(flags + 1, 2, rank, peer, bases, op="add")
        done += 1
        iris.wait(flags + 1, 2 * done, bases)


@triton.jit
def send(inbox, flag, rank, peer, bases, OP: tl.constexpr):
    iris.store(inbox + tl.arange(0, 1024), 7, rank, peer, bases)
    iris.signal(flag, 1, rank, peer, bases, OP)


@triton.jit
def await_flag(flag, value, met, bases, CMP: tl.constexpr):
    tl.store(met, iris.wait(flag, value, bases, CMP))


@triton.jit
def store_as_floats(target, rank, peer, bases):
    iris.store(
        (target + tl.arange(0, 1024)).to(tl.pointer_type(tl.float32)), 1.5, rank, peer, bases
    )


@triton.jit
def scatter(cells, peers, rank, bases):
    at = tl.arange(0, 64)
    iris.store(cells + at, 1, rank, tl.load(peers + at), bases)


@triton.jit
def marks_a_range(bases):
    began = iris.trace_begin(bases)
    iris.trace_end(began, 'a "long" name, cut at 31 bytesé and so on', bases)
