"""The shipped models, closed loop."""

import pytest

from repair_racing.evaluation.closed_loop.config import ClosedLoopConfig
from repair_racing.evaluation.closed_loop.episode import EpisodeSpec, run_episode
from repair_racing.evaluation.conditions import CLEAN, Condition
from repair_racing.evaluation.inputs import load_inputs


def measure_episode(condition, repair="cyclegan", **options):
    config = ClosedLoopConfig(**options)
    inputs = load_inputs(config, None, ["plain"], [repair])
    episode = run_episode(EpisodeSpec("plain", repair, condition, "circuit", 0), inputs, config)
    return episode.compute_metrics(config.step_count)


@pytest.mark.parametrize("delay", [0, 2])
def test_plain_controller_follows_the_centerline(delay):
    metrics = measure_episode(CLEAN, delay=delay, seconds=20.0)
    assert metrics["crashes"] == 0 and metrics["rms_cte_m"] < 0.10 and metrics["distance_m"] > 20


# Fog is absent: even at severity 3 it does not raise the unrepaired error, so the test would have no control.
@pytest.mark.parametrize(
    ("name", "severity", "seconds"), [("dark", 1.5, 12), ("salt_pepper", 2, 12), ("rain", 3, 16), ("snow", 2, 12)]
)
def test_repair_halves_the_error_and_prevents_a_crash(name, severity, seconds):
    unrepaired, repaired = (
        measure_episode(Condition(name, severity), repair, seconds=seconds) for repair in ("none", "cyclegan")
    )
    assert repaired["crashes"] == 0 and repaired["distance_m"] > 6 and repaired["repaired_share"] > 0.9
    assert repaired["rms_cte_m"] < min(0.10, unrepaired["rms_cte_m"] / 2)
