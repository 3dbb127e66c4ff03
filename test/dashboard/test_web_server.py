import json
import math
from urllib.parse import urlsplit

import pytest

from repair_racing.core.errors import UserError
from repair_racing.dashboard.web_server import serve_dashboard
from repair_racing.perception import DetectionResult
from support.dashboard_harness import DashboardHarness, create_car, create_snapshot, run_dashboard, send_request


@pytest.fixture(scope="module")
def dashboard():
    with run_dashboard() as harness:
        yield harness


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://other.example"}, {"Host": "other.example"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_cross_origin_requests_are_forbidden(dashboard, headers):
    assert dashboard.url.startswith("http://127.0.0.1:")
    assert send_request(dashboard.url, "/set", {"corruption": "fog"}, headers)[0] == 403
    assert [send_request(dashboard.url, path, headers=headers)[0] for path in ("/state", "/end")] == [403, 403]
    assert dashboard.values["corruption"] == "none"


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        ({"corruption": "fog"}, {"Content-Type": "text/plain"}, "must be application/json"),
        ({"corruption": "x" * 10_000}, {}, "at most 10000 bytes"),
        ({"repair": "/some/file.onnx"}, {}, "choose from cyclegan, none"),
        ({"controller": "package.module:name"}, {}, "choose from plain"),
        ({"source": "donkey"}, {}, "unknown control 'source'"),
        ({"severity": "high"}, {}, "severity='high' is not a number"),
        ({"severity": None}, {}, "JSON object of strings"),
        ([], {}, "JSON object of strings"),
    ],
)
def test_invalid_request_is_rejected_and_changes_nothing(dashboard, body, headers, message):
    status, text = send_request(dashboard.url, "/set", body, headers)
    assert status == 400
    assert message in text
    assert dashboard.values == DashboardHarness().values


def test_port_in_use_is_a_user_error(dashboard):
    port = urlsplit(dashboard.url).port
    with pytest.raises(UserError, match=f"--view-port {port}"), serve_dashboard(dashboard.state, port):
        pass


def test_state_is_valid_json_when_values_are_nan():
    state = DashboardHarness().state
    detection = DetectionResult(True, {"dark": math.nan}, blindness=math.nan)
    state.add_snapshot(create_snapshot(detection=detection, car=create_car(0)._replace(cte_m=math.nan)))
    frame = json.loads(json.dumps(state.wait_for_state(), allow_nan=False))["frame"]
    assert frame["cars"]["protected"]["cte_m"] is frame["probabilities"]["dark"] is frame["blindness"] is None
