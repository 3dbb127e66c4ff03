"""Callables in `Pipeline`, and the examples of docs/extending.md."""

import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from repair_racing import Pipeline
from repair_racing.core.errors import UserError
from support.camera_streams import render_moving_frames

MODULE_EXAMPLE, PIPELINE_EXAMPLE, EXPORT_EXAMPLE = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8"), re.DOTALL
)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "my_methods.py").write_text(MODULE_EXAMPLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("my_methods", None)


def raise_error(frame):
    raise RuntimeError("first line\nsecond line")


class Switchable:
    def __init__(self, function):
        self.function, self.reset_count = function, 0

    def __call__(self, frame):
        return self.function(frame)

    def reset(self):
        self.reset_count += 1


def test_pipeline_example_repairs_and_follows_the_line(working_directory):
    sys.path.append(str(working_directory))
    variables = {}
    exec(PIPELINE_EXAMPLE, variables)
    step, observation = variables["step"], variables["observation"]
    assert step.repaired and step.image.mean() == pytest.approx(110, abs=5)
    assert observation.speed_mps > 0.3 and abs(observation.cte_m) < 0.1


def test_names_are_imported_from_the_working_directory(working_directory):
    step = Pipeline("my_methods:brighten", "my_methods:LineFollower", gate=False).step(render_moving_frames()[0] // 2)
    assert step.image.mean() == pytest.approx(110, abs=5)
    assert 0 < step.throttle <= 0.1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_export_example_gives_a_repairer(working_directory):
    pytest.importorskip("torch")
    exec(EXPORT_EXAMPLE, {})
    frame = render_moving_frames()[0]
    repaired = Pipeline("my_repairer.onnx", gate=False).step(frame).image
    assert cv2.absdiff(repaired, cv2.blur(frame, (3, 3)))[1:-1, 1:-1].max() <= 1


@pytest.mark.parametrize(
    ("role", "source", "message"),
    [
        ("repair", "missing_module:f", "cannot load 'missing_module:f'.*No module named 'missing_module'"),
        ("repair", "math:missing", "cannot load 'math:missing'.*no attribute 'missing'"),
        ("controller", "math:pi", "'math:pi' is not callable: it is 3.14"),
        ("controller", "my-module:f", "cannot load 'my-module:f' as package.module:name"),
        ("repair", raise_error, "repair 'raise_error' raised RuntimeError: first line second line$"),
        ("repair", lambda frame: frame / 255, r"returned a float64 array of shape \(120, 160, 3\); expected a uint8"),
        ("repair", lambda frame: frame[::2], r"returned a uint8 array of shape \(60, 160, 3\)"),
        ("repair", lambda frame: None, "returned None"),
        ("controller", raise_error, "controller 'raise_error' raised RuntimeError"),
        ("controller", lambda frame: 0.5, r"returned 0.5; expected \(steering, throttle\)"),
        ("controller", lambda frame: "01", "returned '01'"),
        ("controller", lambda frame: np.zeros((1, 2)), r"array of shape \(1, 2\)"),
    ],
)
def test_invalid_callable_is_rejected_in_one_line(role, source, message, working_directory):
    with pytest.raises(UserError, match=message) as error:
        Pipeline(**{role: source})
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("role", "failure", "message"),
    [
        ("repair", raise_error, "raised RuntimeError"),
        ("repair", lambda frame: frame[0], "returned a uint8 array of shape"),
        ("repair", lambda frame: frame // 255, "returned a flat image"),
        ("controller", raise_error, "raised RuntimeError"),
        ("controller", lambda frame: None, "returned None"),
    ],
)
def test_later_failure_stops_the_car(role, failure, message):
    function = Switchable({"repair": lambda frame: frame, "controller": lambda frame: (0, 0.2)}[role])
    pipeline, frames = Pipeline(**{role: function}, gate=False), render_moving_frames()
    assert pipeline.step(frames[0]).throttle > 0
    function.function = failure
    step = pipeline.step(frames[1])
    assert step.throttle == 0 and step.stop_reason == step.error
    assert f"{role} 'Switchable' {message}" in step.error


def test_callables_are_reset_and_cannot_modify_the_callers_frame():
    repairer = Switchable(lambda frame: np.floor_divide(frame, 2, out=frame))
    controller = Switchable(lambda frame: frame.fill(0) or np.float32([0.5, 0.25]))
    pipeline, frame = Pipeline(repairer, controller, gate=False), render_moving_frames()[0].copy()
    step = pipeline.step(frame)
    assert np.array_equal(frame, render_moving_frames()[0]) and np.array_equal(step.image, frame // 2)
    assert (step.steering, step.throttle) == (0.5, 0.25)
    pipeline.reset()
    assert (repairer.reset_count, controller.reset_count) == (2, 2)  # once after the check at start-up
