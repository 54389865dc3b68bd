"""What programs import from NIXL's compiled module."""

import enum
from typing import NamedTuple

from ._errors import nixlBackendError as nixlBackendError
from ._errors import nixlCancelledError as nixlCancelledError
from ._errors import nixlInvalidParamError as nixlInvalidParamError
from ._errors import nixlMismatchError as nixlMismatchError
from ._errors import nixlNotAllowedError as nixlNotAllowedError
from ._errors import nixlNoTelemetryError as nixlNoTelemetryError
from ._errors import nixlNotFoundError as nixlNotFoundError
from ._errors import nixlNotPostedError as nixlNotPostedError
from ._errors import nixlNotSupportedError as nixlNotSupportedError
from ._errors import nixlRemoteDisconnectError as nixlRemoteDisconnectError
from ._errors import nixlRepostActiveError as nixlRepostActiveError
from ._errors import nixlUnknownError as nixlUnknownError
from ._lists import nixl_mem_t as nixl_mem_t
from ._lists import nixlRegDList as nixlRegDList
from ._lists import nixlXferDList as nixlXferDList
from ._native import NIXL_ERR_NOT_FOUND as NIXL_ERR_NOT_FOUND
from ._native import NIXL_IN_PROG as NIXL_IN_PROG
from ._native import NIXL_SUCCESS as NIXL_SUCCESS
from ._native import nixl_status_t as nixl_status_t
from ._native import nixlAgent as nixlAgent
from ._native import nixlAgentConfig as nixlAgentConfig

DEFAULT_COMM_PORT = 8888
NIXL_INIT_AGENT = ""
HAVE_UCX_GPU_DEVICE_API = False

DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG = nixl_mem_t


class nixl_xfer_op_t(enum.IntEnum):
    NIXL_READ = 0
    NIXL_WRITE = 1


NIXL_READ, NIXL_WRITE = nixl_xfer_op_t


class nixl_thread_sync_t(enum.Enum):
    """An agent is thread-safe whichever is chosen."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


NIXL_THREAD_SYNC_NONE, NIXL_THREAD_SYNC_STRICT, NIXL_THREAD_SYNC_RW = (
    mode.value for mode in nixl_thread_sync_t
)
NIXL_THREAD_SYNC_DEFAULT = NIXL_THREAD_SYNC_NONE


class nixlXferTelemetry(NamedTuple):
    """The times are in microseconds."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int
