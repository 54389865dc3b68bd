"""Properties of a kernel's code. Each raises an AssertionError that shows what is wrong."""

import re

import pytest


def fails(check, *arguments):
    """For weakened operations: a check that cannot fail proves nothing."""
    with pytest.raises(AssertionError):
        check(*arguments)


def loads(code, count):
    assert len(code.having("load")) == count


def no_call(code):
    assert not [line for line in code.lines if re.match(r"call\b|s_swappc|s_setpc|s_call", line)]


def no_local_memory(code):
    assert code.stack_bytes == 0
    assert not [access for access in code.accesses if access.space == "local"]


def stays_global(code):
    assert {access.space for access in code.accesses} == {"global"}


def lean(code):
    no_call(code)
    no_local_memory(code)
    stays_global(code)


def widths(code, kind, expected):
    assert [access.bytes for access in code.having(kind)] == expected


def is_streaming(access):
    return bool(re.search(r"\.cs\.| slc\b| nt\b", access.line))


def streams(code):
    assert {is_streaming(access) for access in code.having("store")} == {True}


def moves_vectors(code, in_flight):
    """Stores 16 bytes at a time, and starts `in_flight` such loads before it needs any of them."""
    assert 16 in {access.bytes for access in code.having("store")}
    loads = {access.line for access in code.having("load") if access.bytes == 16}
    stores = {access.line for access in code.having("store")}
    run = longest = 0
    for line in code.lines:
        if line in loads:
            run += 1
        elif line in stores or line.endswith(":") or "vmcnt(0)" in line:
            run = 0
        longest = max(longest, run)
    assert longest >= in_flight


def in_loops(code):
    """The instructions that lie between a label and a branch back to it."""
    labels = {line[:-1]: at for at, line in enumerate(code.lines) if line.endswith(":")}
    return {
        inner
        for at, line in enumerate(code.lines)
        if line.startswith(("bra", "s_cbranch", "s_branch"))
        for inner in code.lines[labels[line.split()[-1].rstrip(";")] : at]
    }


def repeats_without(code, line, stop):
    """Whether some path leads from `line` back to it, and passes no instruction like `stop`."""
    labels = {text[:-1]: at for at, text in enumerate(code.lines) if text.endswith(":")}
    start = code.lines.index(line)
    seen, ahead = set(), [start + 1]
    while ahead:
        at = ahead.pop()
        if at in seen or at == len(code.lines) or code.lines[at].startswith(stop):
            continue
        seen.add(at)
        if code.lines[at].startswith(("bra", "s_cbranch", "s_branch")):
            ahead.append(labels[code.lines[at].split()[-1].rstrip(";")])
        if not code.lines[at].startswith(("bra.uni", "s_branch", "s_endpgm")):
            ahead.append(at + 1)
    return start in seen


def repeats(code, pattern):
    assert any(re.search(pattern, line) for line in in_loops(code))
