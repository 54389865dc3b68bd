"""Stores pages through SGLang's NIXL storage, a file for each, and loads them again."""

import mmap
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sglang.srt.mem_cache.storage.nixl.hicache_nixl import HiCacheNixl

PAGES, PAGE_BYTES = 32, 1 << 18

config = SimpleNamespace(extra_config={}, tp_rank=0, tp_size=1, model_name="m", is_mla_model=False)
storage = HiCacheNixl(config, sys.argv[1])
cache = np.frombuffer(mmap.mmap(-1, PAGES * PAGE_BYTES), np.uint8).reshape(PAGES, PAGE_BYTES)
cache[:] = expected = np.random.default_rng(1).integers(256, size=cache.shape, dtype=np.uint8)
storage._pre_register_host(cache.ctypes.data, cache.nbytes, "cache")

keys = [f"{page:064x}" for page in range(PAGES)]
paths = [storage.file_manager.get_file_path(key) for key in keys]
pages = [(page.ctypes.data, PAGE_BYTES) for page in cache]
for path in paths:
    Path(path).parent.mkdir(parents=True, exist_ok=True)

assert not any(storage._query_keys_exist(keys))
assert storage._xfer_pre_registered(pages, paths, "WRITE")
assert all(storage._query_keys_exist(keys))
assert b"".join(Path(path).read_bytes() for path in paths) == expected.tobytes()
assert storage._xfer_pre_registered(pages, paths[::-1], "READ")
assert np.array_equal(cache, expected[::-1])
