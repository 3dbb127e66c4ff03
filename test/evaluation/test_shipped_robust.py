import numpy as np
import pytest

from repair_racing.control import Controller
from repair_racing.datasets.sampling import read_frames
from repair_racing.datasets.steering_metrics import predict_steering
from repair_racing.evaluation.closed_loop.config import ClosedLoopConfig
from repair_racing.evaluation.closed_loop.sweep import evaluate_closed_loop
from repair_racing.evaluation.conditions import Condition
from repair_racing.inference import Runtime
from repair_racing.sim import Simulator
from repair_racing.sources import open_recording


@pytest.mark.parametrize("level", [0, 255])
def test_uniform_frame_gives_a_finite_command(level):
    assert np.isfinite(Controller("robust", None, Runtime())(np.full((120, 160, 3), level, np.uint8))).all()


def test_throttle_is_low_on_a_real_recording(shared_tub):
    controller = Controller("robust", None, Runtime())
    frames = read_frames(open_recording(shared_tub("car_hall")), 50).frames
    assert all(0.05 < controller(frame).throttle < 0.15 for frame in frames)


def test_drift_under_unseen_corruptions_is_below_half_of_plains():
    simulator, rng = Simulator(), np.random.default_rng(0)
    clean = [simulator.place(rng.uniform(0, 100), rng.normal(0, 0.15)).frame for _ in range(30)]
    weathers = [Condition(f"imagenet_{name}", 3).create_weather(0) for name in ("fog", "snow", "spatter")]
    corrupted = [weathers[index % 3].apply(frame, index) for index, frame in enumerate(clean)]
    plain_drift, robust_drift = (
        np.abs(predict_steering(controller, corrupted) - predict_steering(controller, clean)).mean()
        for controller in (Controller(name, None, Runtime()) for name in ("plain", "robust"))
    )
    assert robust_drift < 0.5 * plain_drift


def test_car_follows_the_centerline_under_noise_without_repair(tmp_path):
    options = {"corruptions": ("salt_pepper",), "severities": (1.0,), "seeds": (0,), "seconds": 12.0, "jobs": 1}
    sweep = evaluate_closed_loop(ClosedLoopConfig(controllers=("robust",), repairs=("none",), out=tmp_path, **options))
    assert all(run["rms_cte_m"] < 0.08 and run["distance_m"] > 6 for run in sweep.result["runs"])
