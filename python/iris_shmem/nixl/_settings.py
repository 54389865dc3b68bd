"""NIXL's settings. Each is honoured, or named in a warning."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._layers import warn_of_ignored, warn_of_ignored_adapters, warn_of_ignored_variables
from .logging import get_logger

# For each backend, its kinds of memory and its parameters as they are here.
PLUGINS = {
    "UCX": (["DRAM_SEG", "VRAM_SEG"], {"num_workers": "1"}),
    "POSIX": (["FILE_SEG", "DRAM_SEG", "VRAM_SEG"], {}),
}

_TRUE_WORDS = ("1", "y", "yes", "on", "true", "enable")
_FALSE_WORDS = ("0", "n", "no", "off", "false", "disable")


def wants_telemetry(by_config: bool) -> bool:
    """The variable beats the configuration, either way."""
    word = os.environ.get("NIXL_TELEMETRY_ENABLE", "").strip().lower()
    if word in _TRUE_WORDS or word in _FALSE_WORDS:
        return word in _TRUE_WORDS
    if word:
        warn_of(f"NIXL_TELEMETRY_ENABLE={word}, which is neither yes nor no")
    return by_config


def warn_of(setting: str) -> None:
    warn_of_ignored(get_logger("api"), setting)


def warn_of_variables() -> None:
    honoured = ("NIXL_LOG_LEVEL", "NIXL_TELEMETRY_ENABLE")
    warn_of_ignored_variables(get_logger("api"), "NIXL_", honoured)


def warn_of_parameters(backend: str, parameters: Mapping[str, str]) -> None:
    for name, value in parameters.items():
        if value not in ("", PLUGINS[backend][1].get(name)):
            warn = warn_of_ignored_adapters if "device" in name else warn_of_ignored
            warn(get_logger("api"), f"the {backend} parameter {name}={value!r}")
