"""Timing a function on all ranks."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ._errors import ArgumentError

_CACHE_BYTES = 256 << 20

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


class _HostClock:
    def clear_cache(self) -> None:
        """A CPU's caches are left as they are."""

    def read(self) -> Any:
        return time.perf_counter()

    def milliseconds(self, start: Any, end: Any) -> float:
        return float(end - start) * 1e3


class _GpuClock(_HostClock):
    def __init__(self, torch: Any) -> None:
        self._cuda = torch.cuda
        self._filler = torch.empty(_CACHE_BYTES, dtype=torch.uint8, device="cuda")

    def clear_cache(self) -> None:
        self._filler.zero_()

    def read(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record()
        return event

    def milliseconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end))


def do_bench(
    fn: Callable[[], object],
    barrier_fn: Callable[[], object] = lambda: None,
    preamble_fn: Callable[[], object] = lambda: None,
    n_warmup: int = 25,
    n_repeat: int = 100,
    quantiles: Sequence[float] | None = None,
    return_mode: Literal["min", "max", "mean", "median", "all"] = "mean",
) -> Any:
    """The milliseconds that `fn` takes: a float, or a list for "all" or several quantiles.

    Before each run come `preamble_fn` and `barrier_fn`, untimed. Once PyTorch uses a GPU, the time
    is that of the current stream, with the cache cleared; otherwise it is the host's.
    """
    if return_mode not in _SUMMARIES:
        raise ArgumentError(f"return_mode is {return_mode!r}; expected one of {list(_SUMMARIES)}")
    if n_repeat < 1 or n_warmup < 0:
        raise ArgumentError(
            f"n_repeat is {n_repeat} and n_warmup {n_warmup}; the least are 1 and 0"
        )
    if quantiles is not None and not all(0 <= share <= 1 for share in quantiles):
        raise ArgumentError(f"the quantiles are {quantiles}; each must be from 0 to 1")

    barrier_fn()
    preamble_fn()
    barrier_fn()
    fn()  # compiles, and starts the GPU if it uses one
    torch = sys.modules.get("torch")
    clock = _GpuClock(torch) if torch and torch.cuda.is_initialized() else _HostClock()
    readings = []
    for _ in range(n_warmup + n_repeat):
        barrier_fn()
        preamble_fn()
        clock.clear_cache()
        barrier_fn()
        start = clock.read()
        fn()
        readings.append((start, clock.read()))
    barrier_fn()

    times = [clock.milliseconds(*pair) for pair in readings[n_warmup:]]
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    values = np.quantile(times, list(quantiles)).tolist()
    return values[0] if len(values) == 1 else values
