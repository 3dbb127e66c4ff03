"""`repair-racing race` from start to end."""

import json
import os
import signal
import time

import cv2
import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.cli.race import format_summary
from repair_racing.core.drive_command import Command
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY
from repair_racing.sim import SimServer, Simulator
from repair_racing.sim.server.client_session import ClientSession
from repair_racing.sources import TubWriter, open_recording
from support.dashboard_harness import send_request
from support.graph_harness import Probe, Race, have_exited, wait_until, write_constant_controller


@pytest.fixture
def long_timeout_options(tmp_path):
    """Options under which the car still drives when a busy machine delays its commands."""
    (tmp_path / "long_timeout.yaml").write_text("camera: {ros__parameters: {max_age_s: 2}}")
    return ["--params-file", tmp_path / "long_timeout.yaml"]


def get_page_url(race):
    return race.wait_for_log_line("watch at").split()[-1]


def get_page_state(race):
    return json.loads(send_request(get_page_url(race), "/state")[1])


def set_controls(race, **values):
    return send_request(get_page_url(race), "/set", values)


def test_comparison_in_the_dark_gives_result_video_tub_and_live_page(tmp_path, long_timeout_options):
    pytest.importorskip("imageio_ffmpeg")
    video, tub = tmp_path / "my race.mp4", tmp_path / "tüb: #1"
    options = ["--compare", "--controller", "plain", "--corruption", "dark", "--severity", 2, "--view"]
    with Race(*options, "--video", video, "--record", tub, "--namespace", "dark", *long_timeout_options) as race:
        wait_until(lambda: (frame := get_page_state(race)["frame"]) and frame["cars"]["unprotected"]["crashes"])
        frame = get_page_state(race)["frame"]
        assert len(frame["centerline"]) > 100
        assert frame["panels"]["controller"]["caption"] == "Repair: repairing (cyclegan)"

        assert set_controls(race, repair="pix2pix", controller="robust", severity="1.5") == (200, "")
        wait_until(lambda: "pix2pix" in get_page_state(race)["frame"]["panels"]["controller"]["caption"])
        status, message = set_controls(race, severity="7")
        assert (status, "severity" in message) == (400, True)
        expected = {"corruption": "dark", "severity": 1.5, "repair": "pix2pix", "controller": "robust"}
        assert get_page_state(race)["values"] == expected
        race.stop()
        result = race.get_result()

    unprotected = result["unprotected"]
    assert result["repaired_frames"] > 0.9 * result["frames"] > 10
    assert result["crashes"] == 0 < unprotected["crashes"]
    assert 0 < 2 * result["rms_cte_m"] < unprotected["rms_cte_m"]
    assert unprotected["frames"] >= result["frames"] - 2
    assert min(result["mean_speed_mps"], unprotected["distance_m"]) > 0
    assert 0 <= result["laps"] < result["distance_m"]
    assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p99"]
    summary_rows = [line.split() for line in format_summary(result, video, None).splitlines()]
    assert ["crashes", "0", str(unprotected["crashes"])] in summary_rows

    capture = cv2.VideoCapture(str(video))
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) > 5
    camera, _, repaired = np.hsplit(capture.read()[1][40:250], 3)
    assert repaired.mean() > 2 * camera.mean()
    assert np.median([record.throttle for record in open_recording(tub)]) > 0
    assert '"blindness/kind": "dark"' in (tub / "catalog_0.catalog").read_text()


def test_concurrent_races_are_isolated_and_replay_ends_with_its_recording(tmp_path):
    frame_count, tub, simulator = 40, TubWriter(tmp_path / "tub"), Simulator()
    for index in range(frame_count):
        tub.write(simulator.place(0.1 * index, 0.2, 0.0, 1.0).frame, Command(0.0, 0.1))
    with Race("--composed", "--corruption", "dark") as first:
        first.wait_until_driving()
        with Race("--composed", "--source", tub.directory, "--record", tmp_path / "replayed") as second:
            replay = second.get_result()
        assert "/race_2" in second.wait_for_log_line("another graph")
        nodes = first.get_nodes().values()
        os.killpg(first.process.pid, signal.SIGINT)
        result = first.get_result()
    assert len(nodes) == 1
    assert have_exited(nodes)
    assert result["repaired_frames"] > 0
    assert "unprotected" not in result
    assert "m RMS from the centerline" in format_summary(result, None, None)
    assert frame_count / 3 < replay["frames"] < 2 * frame_count  # a busy machine drops frames, or repeats the first
    assert (replay["repaired_frames"], replay["rms_cte_m"]) == (0, None)
    assert len(open_recording(tmp_path / "replayed")) > 0
    assert "error" not in format_summary(replay, None, None)


def test_crashes_are_counted_and_stuck_car_ends_the_race(tmp_path, long_timeout_options):
    full_lock = write_constant_controller(tmp_path / "full_lock.onnx", 1.0, 1.0)
    low_throttle = write_constant_controller(tmp_path / "low_throttle.onnx", 0.0, 0.001)
    options = ["--composed", "--controller", full_lock, "--give-up-s", 2, "--view", "--namespace", "stuck"]
    with Race(*options, *long_timeout_options) as race, Probe("stuck") as probe:

        def count_restarts():
            return sum("crash after" in line for line in race.lines)

        wait_until(lambda: count_restarts() >= 2, "two crashes")
        assert probe.set_parameters("controller", controller=str(low_throttle))[0].successful
        wait_until(lambda: get_page_state(race)["values"]["controller"] == str(low_throttle), "the parameter event")
        end = json.loads(send_request(get_page_url(race), "/end")[1])
        result = race.get_result()
    assert 2 <= result["crashes"] <= count_restarts()
    assert (result["stuck"], end["end_reason"]) == (True, "the car is stuck")


def test_page_gives_the_reason_when_the_repairer_fails(tmp_path, monkeypatch):
    (tmp_path / "failing_repairer.py").write_text(
        "import itertools\ncalls = itertools.count()\ndef repair(frame):\n"
        "    assert next(calls) < 15, 'out of order'\n    return frame\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Race("--composed", "--view", "--no-gate", "--repair", "failing_repairer:repair") as race:
        wait_until(lambda: (frame := get_page_state(race)["frame"]) and "repairer" in frame["stop_reason"])
        assert get_page_state(race)["frame"]["panels"]["controller"]["caption"] == "Repair: failed"


@pytest.fixture
def remote_simulator():
    """A simulator outside the graph, as Unity is. Yields the options, and the time and brake of each step."""
    steps = []

    class RecordingSimulator(Simulator):
        def step(self, steering, throttle, brake, **kwargs):
            steps.append((time.monotonic(), brake))
            return super().step(steering, throttle, brake, **kwargs)

    with SimServer(RecordingSimulator(), rate_hz=50) as server:
        yield ["--source", "donkey", "--port", server.port], steps


def wait_for_throttle(steps):
    step_count = len(steps)
    wait_until(lambda: len(steps) > step_count + 5 and not any(brake for _, brake in steps[-5:]), "throttle")


def test_stalled_node_brakes_the_car_and_killed_node_ends_the_race(remote_simulator):
    options, steps = remote_simulator
    with Race(*options, "--namespace", "stalled") as race:
        nodes = race.wait_until_driving().get_nodes()
        assert nodes.keys() == {"camera", "detector", "repair", "controller"}
        wait_for_throttle(steps)
        nodes["detector"].suspend()
        stalled_s = time.monotonic()
        braked_s = wait_until(lambda: next((time_s for time_s, brake in steps[:] if brake and time_s > stalled_s), 0))
        assert braked_s - stalled_s < 2  # allows for a busy machine; test_watchdog.py tests the limit itself
        nodes["detector"].resume()
        wait_for_throttle(steps)
        nodes["repair"].kill()
        assert race.wait_for_exit() == 2
        assert "the repair node was killed" in race.lines[-1]
        assert json.loads(race.process.stdout.read())["frames"] > 0
    assert have_exited(nodes.values())


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_stops_the_car_and_ends_the_nodes(remote_simulator, signal_number, monkeypatch):
    options, steps = remote_simulator
    requests, handle_request = [], ClientSession.handle_request

    def record_request(session, request):
        requests.append(request.fields)
        return handle_request(session, request)

    monkeypatch.setattr(ClientSession, "handle_request", record_request)
    with Race(*options, "--composed") as race:
        nodes = race.wait_until_driving().get_nodes()
        wait_for_throttle(steps)
        race.process.send_signal(signal_number)
        wait_until(lambda: have_exited(nodes.values()), "the nodes to exit")
        assert race.wait_for_exit() == (0 if signal_number == signal.SIGTERM else -signal_number)
    wait_until(lambda: (float(requests[-1]["throttle"]), float(requests[-1]["brake"])) == (0, 1), "a final stop")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--repair", "magic"], "choose from cyclegan"),
        (["--corruption", "hail"], "choose from none, dark"),
        (["--controller", "{models}/cyclegan.onnx"], "cyclegan.onnx is a repairer, not a controller"),
        (["--repair", "{tmp}/truncated.onnx"], "truncated.onnx is not a valid ONNX model"),
        (["--models", "{tmp}/none"], "no .onnx file in"),
        (["--source", "simm"], "choose from sim, donkey, camera"),
        (["--source", "{tmp}/images"], "no such file"),
        (["--source", "topic:a b"], "topic:a b"),
        (["--track", "spa"], "circuit"),
        (["--severity", "nan"], "severity=nan"),
        (["--provider", "tpu"], "choose from auto"),
        (["--seconds", "0"], "seconds=0"),
        (["--namespace", "my car"], "'my car'"),
        (["--compare", "--source", "{tmp}/tub"], "--compare requires --source sim"),
        (["--compare", "--source", "donkey"], "--compare requires --source sim, not 'donkey'"),
        (["--video", "{tmp}/race.txt"], "choose from .mp4"),
        (["--video", "{tmp}/truncated.onnx/race.mp4"], "truncated.onnx"),
        (["--source", "{tmp}/tub", "--video", "{tmp}/tub/race.mp4"], "would alter the recording"),
        (["--source", "{tmp}/tub", "--record", "{tmp}/tub/again"], "would alter the recording"),
        (["--rate-hz", "2"], "rate_hz"),
        (["--record", "{tmp}"], "empty"),
        (["--params-file", "{tmp}/missing.yaml"], "missing.yaml"),
    ],
)
def test_invalid_option_prints_one_line_and_starts_no_node(options, message, tmp_path, capsys, monkeypatch):
    if "--video" in options:
        pytest.importorskip("imageio_ffmpeg")
    (tmp_path / "truncated.onnx").write_bytes((SHIPPED_MODELS_DIRECTORY / "cyclegan.onnx").read_bytes()[:5000])
    TubWriter(tmp_path / "tub").write(np.zeros((120, 160, 3), np.uint8), Command(0.0, 0.1))
    monkeypatch.setattr("repair_racing.ros.bringup.process_manager.NodeProcess", None)
    assert main(["race", *(option.format(tmp=tmp_path, models=SHIPPED_MODELS_DIRECTORY) for option in options)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
