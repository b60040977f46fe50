import pytest

from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY
from flowgauge.service.api.bodies.media_types import reply_type
from flowgauge.service.http.calls import JSON, Call, HttpError


def preferred(accept, request_type=JSON):
    return reply_type(Call("POST", "/log_prob", {b"accept": accept}, bool), request_type)


@pytest.mark.parametrize(
    ("accept", "request_type", "wanted"),
    [
        (b"application/x-npy;q=0, application/json", JSON, JSON),
        (b"application/x-npy; q=0.5, application/json; q=0.9", NPY, JSON),
        (b"application/json;q=0, */*", JSON, ARROW),
        (b"Application/X-NPY, application/json", JSON, NPY),
        (b"application/json, text/plain, */*", ARROW, JSON),
        (b"text/html, image/gif, *; q=.2, */*; q=.2", NPY, NPY),
        (b"application/json-patch+json", NPY, NPY),
        (b"text/plain", JSON, JSON),
    ],
)
def test_the_accept_header_is_read_with_its_qualities(accept, request_type, wanted):
    assert preferred(accept, request_type) == wanted


def test_an_accept_header_that_rules_everything_out_is_refused():
    with pytest.raises(HttpError, match="rules out"):
        preferred(b"*/*;q=0")
