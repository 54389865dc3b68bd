import faulthandler
import os
import sys

import pytest

SECONDS_PER_TEST = 240

os.environ.setdefault("IRIS_BACKEND", "cpu")
os.environ.setdefault("IRIS_TIMEOUT", "60")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture(scope="session")
def terminal(pytestconfig):
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        return os.dup(sys.__stderr__.fileno())


@pytest.fixture(autouse=True)
def deadline(terminal):
    """A test that hangs ends the run, with the stack of every thread."""
    faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True, file=terminal)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")
