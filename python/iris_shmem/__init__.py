"""One-sided communication between GPUs. The manual is docs/python.md."""

from . import _core
from ._core import Buffer as Buffer
from ._errors import ArgumentError as ArgumentError
from ._errors import BusyError as BusyError
from ._errors import CancelledError as CancelledError
from ._errors import DriverError as DriverError
from ._errors import Error as Error
from ._errors import MismatchError as MismatchError
from ._errors import NotFoundError as NotFoundError
from ._errors import OutOfMemoryError as OutOfMemoryError
from ._errors import PeerError as PeerError
from ._errors import SystemCallError as SystemCallError
from ._errors import TimeoutError as TimeoutError
from ._errors import UnsupportedError as UnsupportedError

__version__ = _core.version
