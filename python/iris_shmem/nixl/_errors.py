"""NIXL's exceptions, and which of them stands for each error of the library."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .. import _errors as iris

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class nixlNotPostedError(Exception):
    """The transfer has not been posted."""


class nixlInvalidParamError(Exception):
    """A bad argument."""


class nixlBackendError(Exception):
    """The system or the GPU driver failed, or a transfer made no progress in time."""


class nixlNotFoundError(Exception):
    """There is no such agent or backend, or the memory is not registered."""


class nixlMismatchError(Exception):
    """The bytes are not metadata or descriptors of this library."""


class nixlNotAllowedError(Exception):
    """Never raised here."""


class nixlRepostActiveError(Exception):
    """The transfer is still running."""


class nixlUnknownError(Exception):
    """Never raised here."""


class nixlNotSupportedError(Exception):
    """This library, this build or this machine cannot do it."""


class nixlRemoteDisconnectError(Exception):
    """The peer died or left."""


class nixlCancelledError(Exception):
    """The transfer was called off."""


class nixlNoTelemetryError(Exception):
    """The agent was made without capture_telemetry."""


_COUNTERPARTS: dict[type[iris.Error], type[Exception]] = {
    iris.ArgumentError: nixlInvalidParamError,
    iris.BusyError: nixlRepostActiveError,
    iris.CancelledError: nixlCancelledError,
    iris.MismatchError: nixlMismatchError,
    iris.NotFoundError: nixlNotFoundError,
    iris.PeerError: nixlRemoteDisconnectError,
    iris.UnsupportedError: nixlNotSupportedError,
}


def translate(error: iris.Error) -> Exception:
    return _COUNTERPARTS.get(type(error), nixlBackendError)(str(error))


def translating(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For calls whose speed does not matter."""

    @functools.wraps(call)
    def translated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return call(*args, **kwargs)
        except iris.Error as error:
            raise translate(error) from None

    return translated
