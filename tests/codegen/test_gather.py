"""The agents' gather kernel moves vectors through global memory, and reads its list only once."""

import checks
from toolchains import ROOT


def gather(target):
    code = target.compile('#include "gather.c"\n', f"-I{ROOT / 'agent/core'}")
    return code["iris_gather_kernel"]


def test_it_has_four_vectors_in_flight(target):
    checks.moves_vectors(gather(target), in_flight=4)


def test_it_stays_in_registers(target):
    checks.no_call(gather(target))
    checks.no_local_memory(gather(target))


def test_addresses_from_the_list_are_known_to_be_global(target):
    assert {access.space for access in gather(target).accesses} <= {"global", "shared"}


def test_the_list_crosses_the_bus_once(target):
    """Pieces move in units of 1, 4 or 16 bytes, so a load of 8 is one of the list.

    It is made once for each run of tiles, and the block meets between any two.
    """
    code = gather(target)
    (fetch,) = [load for load in code.having("load") if (load.space, load.bytes) == ("global", 8)]
    assert not checks.repeats_without(code, fetch.line, ("bar", "s_barrier"))
    assert checks.repeats_without(code, fetch.line, "no instruction")
