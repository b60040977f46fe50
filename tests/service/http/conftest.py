import contextlib

import pytest

from tests.service.http.wire import Wire


@pytest.fixture(scope="module", params=[True, False], ids=["shortcut", "asgi"])
def shortcut(request):
    return request.param


@pytest.fixture
def connect(running):
    """Opens connections to the module's server, and closes them after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Wire(running)))
