"""Loggers below "nixl", which print to standard output. NIXL_LOG_LEVEL sets their level."""

import functools
import logging
import os
import sys

_ALIASES = {"TRACE": "DEBUG", "WARN": "WARNING", "FATAL": "CRITICAL"}


@functools.cache
def setup_logging() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    root = logging.getLogger("nixl")
    root.addHandler(handler)
    root.propagate = False
    level = os.environ.get("NIXL_LOG_LEVEL", "").upper() or "INFO"
    try:
        root.setLevel(_ALIASES.get(level, level))
    except ValueError:
        root.setLevel(logging.INFO)
        root.warning("NIXL_LOG_LEVEL is %r, which is no level; using INFO", level)


def get_logger(name: str) -> logging.Logger:
    setup_logging()
    return logging.getLogger("nixl").getChild(name.lstrip("_"))
