"""NIXL's Python API over Iris's transfer agents. The manual is docs/python-agents.md."""

import sys

from . import _api, _bindings, _utils, logging
from ._api import *  # noqa: F403
from ._bindings import *  # noqa: F403
from ._utils import *  # noqa: F403
from .logging import get_logger as get_logger


def install() -> None:
    """Makes `import nixl` give this package from now on, in this process."""
    package = sys.modules[__name__]
    # ROCm's build of NIXL goes by the second name.
    for alias in ("nixl", "rixl"):
        present = sys.modules.get(alias, package)
        if present is not package and not getattr(present, "_IS_STAND_IN", False):
            raise ImportError(f"{alias} is imported already; call install() before that")
    for alias in ("nixl", "rixl"):
        sys.modules[alias] = package
        for module in (_api, _bindings, _utils, logging):
            sys.modules[alias + module.__name__.removeprefix(__name__)] = module
