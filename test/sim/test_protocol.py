import contextlib
import json
import math
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.corruptions import Weather
from repair_racing.sim import Simulator
from repair_racing.sim.server.client_session import ClientSession
from repair_racing.sim.server.protocol import MalformedRequestError, RequestParser
from repair_racing.sources.donkey import protocol
from repair_racing.sources.donkey.odometry import Odometry
from repair_racing.sources.donkey.protocol import LineParser, encode_request, parse_number

CONTROL = b'{"msg_type":"control","steering":"-0.2","throttle":"0.1","brake":"0.0"}'
SPLIT_INDEXES = st.lists(st.integers(0, 200), max_size=6)
TOKENS = [
    b"{",
    b"}",
    b"[" * 2000,
    b'"',
    b":",
    b",",
    b"\n",
    b"\r",
    b"\xff",
    b"1e999",
    b"9" * 5000,
    b'"msg_type"',
    CONTROL,
]
RANDOM_BYTES = st.lists(st.sampled_from(TOKENS) | st.binary(max_size=8), max_size=12).map(b"".join)
ANY_VALUE = st.floats() | st.floats(-20, 20) | st.none() | st.text(max_size=4) | st.lists(st.booleans(), max_size=1)


def feed_in_fragments(parser, stream, split_indexes):
    return [
        message
        for start, stop in pairwise([0, *sorted(split_indexes), None])
        for message in parser.feed(stream[start:stop])
    ]


@given(st.floats(-1e6, 1e6), st.booleans(), SPLIT_INDEXES)
def test_numbers_parse_in_any_locale_and_fragmentation(value, use_decimal_comma, split_indexes):
    text = repr(value).upper().replace(".", "," if use_decimal_comma else ".")
    line = f'{{"msg_type":"telemetry","cte":{text},"activeNode":3,"hit":"a 1,5","speed":{text}}}\r\n'
    expected = {"msg_type": "telemetry", "cte": value, "activeNode": 3, "hit": "a 1,5", "speed": value}
    assert feed_in_fragments(LineParser(), f"{{}}\n{line}".encode() * 2, split_indexes) == [expected] * 2


@given(RANDOM_BYTES, SPLIT_INDEXES)
def test_both_parsers_recover_after_malformed_input(random_bytes, split_indexes):
    assert feed_in_fragments(LineParser(), random_bytes + b'\n{"msg_type":"car_loaded"}\n', split_indexes)[-1] == {
        "msg_type": "car_loaded"
    }
    assert feed_in_fragments(RequestParser(), random_bytes + CONTROL, split_indexes)[-1].get_float("steering") == -0.2


def test_oversized_line_is_dropped(monkeypatch):
    monkeypatch.setattr(protocol, "MAX_LINE_BYTES", 100)
    stream = b'{"msg_type":"a","image":"' + b"A" * 500 + b'"}\n{"msg_type":"b"}\n'
    assert feed_in_fragments(LineParser(), stream, range(0, 500, 30)) == [{"msg_type": "b"}]


def test_unitys_non_finite_strings_are_not_numbers():
    assert all(math.isnan(parse_number({"a": "NaN", "b": "INFINITY"}, name)) for name in "abc")


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=4), SPLIT_INDEXES)
def test_the_server_reads_what_the_client_writes(values, split_indexes):
    stream = b"".join(encode_request("control", steering=value) for value in values)
    assert [
        r.get_float("steering") for r in feed_in_fragments(RequestParser(), stream, split_indexes)
    ] == pytest.approx(values, abs=1e-6)


@pytest.mark.parametrize("data", [CONTROL + b"\n", CONTROL + b" ", b'{"a":{"b":"c"},"d":"e"}', b'{"a":"{"}'])
def test_server_ignores_requests_that_unity_ignores(data):
    assert [request.fields for request in RequestParser().feed(data + CONTROL)] == [json.loads(CONTROL)]


@pytest.fixture(scope="module")
def simulator():
    return Simulator("oval")


@given(
    st.sampled_from(["control", "cam_config", "set_position", "node_position", "reset_car"]),
    st.lists(st.integers(-5, 300).map(str) | st.floats().map(str), min_size=2, max_size=3),
    ANY_VALUE,
    st.integers(0, 60),
)
def test_session_stays_finite_after_any_request(simulator, message_type, values, invalid_value, invalid_index):
    names = "steering throttle brake index pos_x pos_y pos_z Qy Qw img_w img_h img_d img_enc fov fish_eye_x fish_eye_y"
    names += " offset_x offset_y offset_z rot_x"
    fields = {
        name: invalid_value if i == invalid_index else values[i % len(values)] for i, name in enumerate(names.split())
    }
    session = ClientSession(simulator, Weather("none"))
    for request in RequestParser().feed(json.dumps({"msg_type": message_type, **fields}).encode()):
        with contextlib.suppress(MalformedRequestError):
            session.handle_request(request)
    session.advance_time(0.05)
    assert math.isfinite(json.loads(session.encode_telemetry())["cte"])


@given(st.lists(st.dictionaries(st.sampled_from(["time", "pos_x", "pos_z", "yaw", "vel_z", "cte"]), ANY_VALUE)))
def test_odometry_stays_finite_after_any_telemetry(simulator, messages):
    odometry = Odometry()
    odometry.centerline = simulator.track
    for message in messages:
        odometry.update_pose(message)
        odometry.update_progress(message)
    assert math.isfinite(odometry.distance_m + odometry.speed_mps)
