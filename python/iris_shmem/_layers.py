"""What the layers that stand in for other libraries share."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Container


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip() not in ("", "none")


@functools.cache
def warn_of_ignored(logger: logging.Logger, setting: str, instead: str = "") -> None:
    """Once in a process, however many engines or agents have that setting."""
    logger.warning("Iris ignores %s%s", setting, instead and f"; {instead}")


def warn_of_ignored_adapters(logger: logging.Logger, setting: str) -> None:
    warn_of_ignored(logger, setting, "IRIS_AGENT_NETWORK chooses the network")


def warn_of_ignored_variables(
    logger: logging.Logger, prefix: str, honoured: Container[str]
) -> None:
    for variable in sorted(os.environ):
        if variable.startswith(prefix) and variable not in honoured and is_set(variable):
            warn_of_ignored(logger, variable)
