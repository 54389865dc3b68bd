"""One-sided communication between GPUs. The manual is docs/python.md."""

from logging import DEBUG as DEBUG
from logging import ERROR as ERROR
from logging import INFO as INFO
from logging import WARNING as WARNING
from typing import TYPE_CHECKING

from . import _core
from ._agent import Agent as Agent
from ._agent import Event as Event
from ._agent import Registration as Registration
from ._agent import Registrations as Registrations
from ._agent_blocks import Blocks as Blocks
from ._agent_blocks import Region as Region
from ._agent_blocks import View as View
from ._agent_layout import Layout as Layout
from ._agent_peer import Peer as Peer
from ._bench import do_bench as do_bench
from ._core import Buffer as Buffer
from ._core import deserialize_blocks as deserialize_blocks
from ._core import serialize_blocks as serialize_blocks
from ._errors import ArgumentError as ArgumentError
from ._errors import BusyError as BusyError
from ._errors import CancelledError as CancelledError
from ._errors import DriverError as DriverError
from ._errors import Error as Error
from ._errors import MismatchError as MismatchError
from ._errors import NotFoundError as NotFoundError
from ._errors import OutOfMemoryError as OutOfMemoryError
from ._errors import PeerError as PeerError
from ._errors import StillRunningError as StillRunningError
from ._errors import SystemCallError as SystemCallError
from ._errors import TimeoutError as TimeoutError
from ._errors import UnsupportedError as UnsupportedError
from ._iris import Iris as Iris
from ._iris import get_device_id_for_rank as get_device_id_for_rank
from ._iris import iris as iris
from ._log import logger as logger
from ._log import set_logger_level as set_logger_level
from ._messages import Message as Message
from ._transfer import BlockList as BlockList
from ._transfer import Transfer as Transfer
from ._transfer import TransferInfo as TransferInfo

__version__ = _core.version

if TYPE_CHECKING:
    from ._triton import atomic_add as atomic_add
    from ._triton import atomic_and as atomic_and
    from ._triton import atomic_cas as atomic_cas
    from ._triton import atomic_max as atomic_max
    from ._triton import atomic_min as atomic_min
    from ._triton import atomic_or as atomic_or
    from ._triton import atomic_sub as atomic_sub
    from ._triton import atomic_xchg as atomic_xchg
    from ._triton import atomic_xor as atomic_xor
    from ._triton import copy as copy
    from ._triton import get as get
    from ._triton import load as load
    from ._triton import put as put
    from ._triton import store as store
    from ._triton import translate as translate
    from ._triton_signals import signal as signal
    from ._triton_signals import wait as wait
    from ._triton_trace import trace_begin as trace_begin
    from ._triton_trace import trace_end as trace_end
    from .device.context import Context as Context
    from .device.context import DeviceContext as DeviceContext
    from .device.tiles import AllReduceConfig as AllReduceConfig
    from .device.tiles import TensorView as TensorView
    from .device.tiles import Tile as Tile
    from .device.tiles import TileView as TileView
    from .device.tiles import make_tensor_view as make_tensor_view
    from .device.tracing import TraceEvent as TraceEvent
else:
    from ._lazy import load as __getattr__  # noqa: F401
