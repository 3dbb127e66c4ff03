import json
import socket

import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.evaluation.closed_loop.config import ClosedLoopConfig
from repair_racing.evaluation.closed_loop.sweep import evaluate_closed_loop
from repair_racing.perception.reference import create_reference
from repair_racing.sim import SimServer, Simulator
from support.toy_models import write_brightness_controller, write_gain_repairer


def run_sweep(tmp_path, controller, **overrides):
    options = {"repairs": ("none",), "corruptions": ("none",), "seeds": (0,), "seconds": 1.0, "jobs": 1, **overrides}
    return evaluate_closed_loop(ClosedLoopConfig(controllers=(controller,), out=tmp_path / "out", **options))


def count_cached_runs(tmp_path):
    return len(list((tmp_path / "out" / "runs").glob("*.npz")))


def test_crash_counts_as_half_the_road_width_until_the_end(tmp_path):
    sweep = run_sweep(tmp_path, write_brightness_controller(tmp_path / "turn.onnx", 0.0, 0.6, 0.4), seconds=20.0)
    ((run,), (episode,)) = sweep.result["runs"], sweep.episodes.values()
    errors = np.full(400, episode.width_m / 2)
    errors[: len(episode.trace)] = episode.trace["cte_m"]
    assert len(episode.trace) < 100 and run["crashes"] == 1
    assert run["rms_cte_m"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert run["mean_speed_mps"] < 0.2


def test_stopped_steps_have_no_error_unless_the_safety_stop_is_off(tmp_path):
    controller = write_brightness_controller(tmp_path / "turn.onnx", 0.0, 0.3)
    options = {"corruptions": ("covered", "fog"), "severities": (1.0,)}
    result = run_sweep(tmp_path, controller, **options).result
    _, covered, fog = result["runs"]
    assert covered["stopped_share"] == 1 and covered["rms_cte_m"] is None
    assert result["overall"][-1]["rms_cte_m"] == pytest.approx(fog["rms_cte_m"])
    _, covered, _ = run_sweep(tmp_path, controller, safety_stop=False, **options).result["runs"]
    assert covered["stopped_share"] == 0 and covered["distance_m"] > 0.05 and covered["rms_cte_m"] > 0


def test_delay_shifts_the_trajectory_by_whole_frames(tmp_path):
    controller = write_brightness_controller(tmp_path / "straight.onnx", 0.0, 0.0)
    (immediate,), (delayed,) = (run_sweep(tmp_path, controller, delay=delay).episodes.values() for delay in (0, 3))
    assert immediate.trace["distance_m"][-1] > 0.05
    np.testing.assert_allclose(delayed.trace["distance_m"][3:], immediate.trace["distance_m"][:-3], atol=1e-9)


def test_episode_does_not_depend_on_the_episodes_before_it(tmp_path):
    options = {"repairs": ("cyclegan",), "severities": (2.0,), "reference": "sim"}
    first_result, repeated_result = (
        list(run_sweep(tmp_path / names[0], "plain", corruptions=names, **options).episodes.values())[-1]
        for names in (("fog",), ("covered", "dark", "fog"))
    )
    assert first_result.trace["repaired"].all()
    np.testing.assert_array_equal(first_result.trace["cte_m"], repeated_result.trace["cte_m"])


def test_cached_run_is_reused_until_a_model_file_changes(tmp_path):
    controller = write_brightness_controller(tmp_path / "pilot.onnx", 0.0, 0.0)
    options = {"repairs": (write_gain_repairer(tmp_path / "gain.onnx", 1.0),), "seconds": 0.5, "gate": False}
    first = run_sweep(tmp_path, controller, **options).result["runs"]
    # Equal dictionaries include equal timings, which a second run would not reproduce.
    assert run_sweep(tmp_path, controller, **options, seeds=(0, 1)).result["runs"][:1] == first
    write_brightness_controller(tmp_path / "pilot.onnx", 0.0, 0.0, 0.5)
    assert run_sweep(tmp_path, controller, **options).result["runs"][0]["distance_m"] > 2 * first[0]["distance_m"]
    write_gain_repairer(tmp_path / "gain.onnx", 0.5)
    ((corrupted, repaired),) = (
        episode.frames for episode in run_sweep(tmp_path, controller, **options).episodes.values()
    )
    assert repaired.mean() == pytest.approx(corrupted.mean() / 2, abs=1)


def test_cached_run_is_not_reused_after_the_reference_changes_or_the_entry_is_truncated(tmp_path):
    simulator, path = Simulator(), tmp_path / "reference.zip"
    frames = np.stack([simulator.place(s_m).frame for s_m in range(24)])
    options = {"repairs": ("histogram_match",), "gate": False, "reference": str(path), "seconds": 0.1}
    brightness = []
    for reference_frames in (frames, frames // 2 + 120):
        create_reference(reference_frames).save(path)
        (episode,) = run_sweep(tmp_path, "plain", **options).episodes.values()
        brightness.append(episode.frames[1].mean())
    assert brightness[1] > brightness[0] + 30 and count_cached_runs(tmp_path) == 2
    for entry in (tmp_path / "out" / "runs").iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    (episode,) = run_sweep(tmp_path, "plain", **options).episodes.values()
    assert episode.frames[1].mean() == brightness[1]


def test_run_with_a_callable_is_never_cached(tmp_path, write_module):
    (tmp_path / "throttle.txt").write_text("0.1")
    module = write_module(
        """
        from pathlib import Path
        def steer(frame): return 0.0, float(Path("throttle.txt").read_text())
        def darken(frame, rng, severity): return frame // 2
        """
    )
    (slow,) = run_sweep(tmp_path, f"{module}:steer").result["runs"]
    (tmp_path / "throttle.txt").write_text("0.5")
    (fast,) = run_sweep(tmp_path, f"{module}:steer").result["runs"]
    assert fast["distance_m"] > 2 * slow["distance_m"] and count_cached_runs(tmp_path) == 0
    clean, dark = run_sweep(tmp_path, "plain", corruptions=(f"{module}:darken",), severities=(1.0,)).episodes.values()
    assert dark.frames[0].mean() < 0.6 * clean.frames[0].mean() and count_cached_runs(tmp_path) == 1


@pytest.mark.parametrize("option", ["--controllers", "--repairs", "--corruptions"])
def test_callable_that_fails_midway_ends_the_sweep_with_one_line(option, write_module, capsys):
    module = write_module(
        f"""
        class FailsLate:
            call_count = 0
            def __call__(self, frame, *arguments):
                self.call_count += 1
                if self.call_count > 12:
                    raise RuntimeError("out of memory")
                return {"(0.0, 0.1)" if option == "--controllers" else "frame"}
        """
    )
    options = "--corruptions none --repairs none --seeds 0 --seconds 1 --jobs 1 --no-gate"
    assert main(["evaluate", *options.split(), option, f"{module}:FailsLate"]) == 2
    assert f"{module}:FailsLate' raised RuntimeError: out of memory" in capsys.readouterr().err.splitlines()[-1]


def test_command_sweeps_in_parallel_and_writes_a_report(tmp_path, capsys):
    controller = write_brightness_controller(tmp_path / "<pilot>.onnx", throttle=0.4)
    repair = write_gain_repairer(tmp_path / "gain.onnx", 1.5)
    options = f"--corruptions dark --severities 0.5 --seconds 1 --no-gate --jobs 2 --json --out {tmp_path}"
    assert main(["evaluate", "--controllers", controller, "--repairs", "none", repair, *options.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == json.loads((tmp_path / "result.json").read_text())
    assert result["settings"]["seeds"] == [0, 1] and {"version", "commit"} <= set(result)
    rows = {(row["corruption"], row["repair"]): row for row in result["rows"]}
    repaired, unrepaired = rows["dark", repair], rows["dark", "none"]
    assert len(result["runs"]) == 8 and repaired["repaired_share"] == 1
    assert (
        repaired["ratio"] == pytest.approx(repaired["rms_cte_m"] / unrepaired["rms_cte_m"]) and repaired["ratio"] < 0.8
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg") == 2 and page.count("data:image/jpeg") == 4 and "<pilot>" not in page


def test_remote_simulator_is_driven_over_tcp(tmp_path):
    controller = write_brightness_controller(tmp_path / "turn.onnx", 0.0, 0.6, 0.4)
    with SimServer(Simulator(), rate_hz=100, speed_up=5) as server:
        sweep = run_sweep(tmp_path, controller, source="donkey", port=server.port, seconds=10.0)
    ((run,), (episode,)) = sweep.result["runs"], sweep.episodes.values()
    assert run["crashes"] == 1 and run["distance_m"] > 0.3 and run["track"] == "mini_monaco"
    assert len(episode.centerline) > 50


def test_unreachable_simulator_is_named(tmp_path, capsys):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        options = f"--source donkey --port {closed_port.getsockname()[1]} --out {tmp_path}"
        assert main(["evaluate", *options.split()]) == 2
    assert "no frame from the Donkey simulator" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--corruptions sleet", "unknown corruption 'sleet'"),
        ("--corruptions absent:sleet", "cannot load 'absent:sleet'"),
        ("--severities 4", "severity"),
        ("--levels 6", "levels 1 to 5"),
        ("--repairs magic", "unknown repair"),
        ("--repairs histogram_match", "requires a reference"),
        ("--reference nowhere", "nowhere does not exist"),
        ("--reference sim --source donkey", "requires source='sim'"),
        ("--tracks nowhere", "nowhere"),
        ("--look nowhere", "nowhere"),
        ("--backend dask", "--scheduler"),
    ],
)
def test_invalid_option_fails_before_anything_is_written(options, expected, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", *options.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line and not list(tmp_path.iterdir())
