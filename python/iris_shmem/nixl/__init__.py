"""NIXL's Python API over Iris's transfer agents. The manual is docs/layers.md."""

from .. import run as _run
from . import logging as logging
from ._api import *  # noqa: F403
from ._bindings import *  # noqa: F403
from ._utils import *  # noqa: F403
from .logging import get_logger as get_logger


def install() -> None:
    """Makes `import nixl` give this package from now on, in this process."""
    _run.install("nixl")
