"""Runs each test that takes `target` once for every GPU."""

import pytest
from toolchains import TARGETS

pytest.register_assert_rewrite("checks", "ordering")


@pytest.fixture(params=TARGETS, ids=lambda target: target.arch)
def target(request):
    return request.param
