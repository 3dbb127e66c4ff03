import json
import math
import signal
import socket
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.core.errors import UserError
from repair_racing.sim import SimServer, Simulator, Track, load_track
from repair_racing.sim.data_collection import Collector
from repair_racing.sources import open_recording


@pytest.fixture(autouse=True)
def _restore_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def collect_remotely(track, directory, capsys, options):
    with SimServer(Simulator(track), rate_hz=100, speed_up=5) as server:
        arguments = f"collect --source donkey --port {server.port} --json {options} --out".split()
        assert main([*arguments, str(directory)]) == 0
    records = [json.loads(line) for line in (directory / "catalog_0.catalog").read_text().splitlines()]
    return json.loads(capsys.readouterr().out), records


def test_perturbations_go_both_ways_and_label_steers_back():
    collector = Collector(Simulator("oval"), 0.35, 0)
    samples = list(islice(collector, 700))
    cte_m, label, applied = np.array([(sample.cte_m, sample.label[0], sample.applied[0]) for sample in samples]).T
    assert collector.crash_count == 0 and -0.4 < cte_m.min() < -0.15 and 0.15 < cte_m.max() < 0.4
    assert np.corrcoef(cte_m, label)[0, 1] < -0.5 and 0.1 < np.mean(label != applied) < 0.5
    assert all(0.095 <= sample.label.throttle <= 0.12 for sample in samples)


def test_crash_is_counted_and_collection_continues():
    collector = Collector(Simulator("oval"), 2, 0)
    assert max(abs(sample.cte_m) for sample in islice(collector, 300)) <= 0.65 and collector.crash_count > 0


def test_speed_is_held_on_grades_of_11_percent():
    oval = load_track("oval")
    angle_rad = np.linspace(0, math.tau, len(oval.points), endpoint=False)
    simulator = Simulator(Track(oval.points, heights_m=0.11 * oval.length_m / math.tau * np.sin(angle_rad)))
    collector = Collector(simulator, 0.35, 0)
    speeds_mps = np.array([sample.speed_mps for sample in islice(collector, 650)])
    assert collector.crash_count == 0 and speeds_mps.min() > -0.05
    assert speeds_mps[200:].min() > 1.0 and speeds_mps.max() < 1.8


def test_approach_from_offset_spawn_is_not_recorded():
    simulator = Simulator("oval")
    simulator.reset = lambda: simulator.place(0, 0.5)
    assert max(abs(sample.cte_m) for sample in islice(Collector(simulator, 0.35, 0), 150)) < 0.4


def test_remote_collection_writes_readable_tub(tmp_path, capsys):
    result, _ = collect_remotely("oval", tmp_path, capsys, "--frames 80")
    records = list(open_recording(tmp_path))
    assert len(records) == result["frames"] == 80
    assert np.median([record.throttle for record in records]) == pytest.approx(0.11, abs=0.02)
    assert np.ptp([record.steering for record in records]) > 0.1


def test_leaving_road_counts_as_crash_and_is_not_recorded(tmp_path, capsys):
    track = Track(load_track("oval").points, fenced=False)
    result, records = collect_remotely(track, tmp_path, capsys, "--frames 130 --stray-m 2 --max-cte-m 0.3")
    assert result["crashes"] > 0 and max(abs(record["pos/cte"]) for record in records) <= 0.3


def test_open_road_is_driven_repeatedly(tmp_path, capsys):
    road = Track([(x_m / 4, 0) for x_m in range(11)])
    result, records = collect_remotely(road, tmp_path, capsys, "--frames 110 --stray-m 0")
    assert result["crashes"] == 0 and np.diff([record["pos/speed"] for record in records]).min() < -0.5
    assert np.median([record["user/throttle"] for record in records[-20:]]) < 0.2


def test_non_empty_directory_is_not_modified(tmp_path, capsys):
    arguments = ["collect", "--frames", "3", "--out", str(tmp_path)]
    assert main(arguments) == 0 and main(arguments) == 2
    assert "not empty" in capsys.readouterr().err and len(open_recording(tmp_path)) == 3


def test_absent_simulator_leaves_no_directory(tmp_path, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        arguments = f"collect --source donkey --port {unused.getsockname()[1]} --wait-s 0.1 --out".split()
        assert main([*arguments, str(tmp_path / "tub")]) == 2
    assert "no frame from the Donkey simulator for 0.1 s" in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_collision_that_does_not_stop_car_does_not_restart_lap():
    simulator = Simulator("oval")
    simulator.step = lambda *command: replace(Simulator.step(simulator, *command), crashed=True)
    collector = Collector(simulator, 0, 0)
    assert list(islice(collector, 60))[-1].speed_mps > 0.6 and collector.crash_count == 0


def test_car_that_cannot_leave_spawn_raises():
    simulator = Simulator("oval")
    simulator.step = lambda *command: Simulator.step(simulator, 0, 0)
    with pytest.raises(UserError, match="does not move"):
        list(islice(Collector(simulator, 0, 0), 100))
