import cv2
import numpy as np
import pytest

from repair_racing.core.drive_command import STOP
from repair_racing.core.errors import UserError
from repair_racing.corruptions import corrupt
from repair_racing.donkey_part import RepairPart, SafetyStopPart
from repair_racing.perception import DetectionResult
from support.camera_streams import MAX_STOP_FRAMES, ONSET, inject_fault, render_moving_frames

BLACK = np.zeros((240, 320, 3), np.uint8)
PILOT_COMMAND = ["pilot/angle", "pilot/throttle"]


class Vehicle:
    """The part list and loop of `donkeycar.vehicle.Vehicle`."""

    def __init__(self):
        self.parts, self.memory = [], {}

    def add(self, part, inputs=(), outputs=(), run_condition=None):
        self.parts.append({"part": part, "inputs": inputs, "outputs": outputs, "run_condition": run_condition})

    def update_parts(self):
        for entry in self.parts:
            if entry["run_condition"] and not self.memory.get(entry["run_condition"]):
                continue
            result = getattr(entry["part"], "run", entry["part"])(*map(self.memory.get, entry["inputs"]))
            if result is not None:
                keys = entry["outputs"]
                self.memory.update(zip(keys, result if len(keys) > 1 else [result], strict=True))


def assemble_vehicle(has_pilot=True, has_transformations=True):
    """The order and keys of donkeycar's manage.py, with a pilot that steers by the image's brightness."""
    vehicle, pilot_image = Vehicle(), "cam/image_array_trans" if has_transformations else "cam/image_array"
    vehicle.add(lambda mode, image: mode != "user", ["user/mode", "cam/image_array"], ["run_pilot"])
    if has_pilot and has_transformations:
        vehicle.add(lambda image: image[40:], ["cam/image_array"], [pilot_image])
    if has_pilot:
        vehicle.add(lambda image: (image.mean() / 255, 0.5), [pilot_image], PILOT_COMMAND, "run_pilot")
    vehicle.add(lambda mode, throttle: 0.9, ["user/mode", "pilot/throttle"], ["pilot/throttle"])  # AiLaunch
    vehicle.add(
        lambda mode, user_throttle, angle, throttle: (angle, throttle if mode == "local" else 0.1),
        ["user/mode", "user/throttle", *PILOT_COMMAND],
        ["steering", "throttle"],
    )
    vehicle.add(lambda image: image, ["cam/image_array"], ["tub/image"])
    return vehicle


def run_vehicle(vehicle, mode, images):
    for image in images:
        vehicle.memory |= {"user/mode": mode, "cam/image_array": image}
        vehicle.update_parts()
    return vehicle.memory["throttle"]


def get_throttles(part, images):
    return [(part.run(image), part.guard.run(0.25, 0.5))[1].throttle for image in images]


@pytest.fixture(scope="module")
def images():
    return [cv2.resize(frame, (320, 240)) for frame in render_moving_frames()[:40]]


@pytest.fixture(scope="module")
def dark_image():
    return cv2.resize(corrupt("dark", render_moving_frames()[0], np.random.default_rng(0)), (320, 240))


def test_clean_image_and_its_command_pass_unchanged(images):
    part = RepairPart()
    assert part.run(images[0]) is images[0]
    assert part.guard.run(0.25, 0.5) == (0.25, 0.5)


def test_repaired_image_has_the_camera_size(images, dark_image):
    repaired = RepairPart().run(dark_image)
    assert (repaired.shape, repaired.dtype) == (dark_image.shape, np.uint8)
    assert cv2.absdiff(repaired, images[0]).mean() < 0.5 * cv2.absdiff(dark_image, images[0]).mean()


def test_part_loads_no_controller(tmp_path):
    (tmp_path / "plain.onnx").write_bytes(b"not a model")
    assert RepairPart(tmp_path).run(None) is None


@pytest.mark.parametrize("fault", ["covered", "frozen", "missing"])
def test_short_stop_ends_and_long_stop_latches_until_reset(images, fault):
    part = RepairPart()
    assert get_throttles(part, images[:5]) == [0.5] * 5
    faulty_image = {"covered": BLACK, "frozen": images[5], "missing": None}[fault]
    assert get_throttles(part, [faulty_image] * 10)[-1] == 0
    assert get_throttles(part, images[6:16])[-1] > 0
    get_throttles(part, [faulty_image] * 30)
    assert not any(get_throttles(part, images[16:30]))
    assert part.guard.latched and part.guard.stop_reason
    part.guard.reset()
    assert all(get_throttles(part, images[30:]))


def test_stale_rows_stop_the_car():
    throttles = get_throttles(RepairPart(), inject_fault("stale_half_noise", render_moving_frames()[:40]))
    assert all(throttles[:ONSET]) and not any(throttles[ONSET + MAX_STOP_FRAMES - 1 :])


@pytest.mark.parametrize(("mode", "expected_throttle"), [(None, 0.5), ("local", 0)])
def test_gap_between_calls_releases_the_latch_only_without_a_mode_input(mode, expected_throttle):
    times = iter([0, *np.arange(7) * 0.2, 1.4, 3.0])
    detections = iter([None] * 6 + [DetectionResult(False, {})])
    guard = SafetyStopPart(detections.__next__, times.__next__)
    assert [guard.run(0, 0.5, mode) for _ in range(8)] == [STOP] * 8  # at 5 Hz, the sixth call is after a second
    assert guard.run(0, 0.5, mode).throttle == expected_throttle


@pytest.mark.parametrize("has_transformations", [True, False])
def test_installed_parts_repair_for_the_pilot_and_latch_until_the_mode_changes(images, dark_image, has_transformations):
    vehicle = assemble_vehicle(has_transformations=has_transformations)
    RepairPart().install(vehicle)
    assert run_vehicle(vehicle, "user", [BLACK] * 30) == 0.1
    assert run_vehicle(vehicle, "local", [dark_image]) > 0
    assert vehicle.memory["steering"] > 1.3 * dark_image.mean() / 255
    assert vehicle.memory["tub/image"] is dark_image
    assert run_vehicle(vehicle, "local", [BLACK] * 30 + images[:20]) == 0
    assert run_vehicle(vehicle, "user", images[20:21]) == 0.1
    assert run_vehicle(vehicle, "local", images[21:]) == 0.9


def test_install_leaves_a_vehicle_without_a_pilot_unchanged():
    vehicle = assemble_vehicle(has_pilot=False)
    parts = list(vehicle.parts)
    RepairPart().install(vehicle)
    assert vehicle.parts == parts


def test_second_install_is_rejected():
    vehicle, part = assemble_vehicle(), RepairPart()
    part.install(vehicle)
    with pytest.raises(UserError, match=r"call install\(V\) once"):
        part.install(vehicle)


@pytest.mark.parametrize(("mode", "duplicate", "steering"), [(None, False, 0.3), (None, True, 0), ("local", False, 0)])
def test_pause_without_a_mode_input_latches_the_throttle_but_not_the_steering(mode, duplicate, steering):
    stale_counts = [0] * 10 + list(range(60)) + [0] * 10
    detections = iter(DetectionResult(False, {}, stale_count=n, duplicate=duplicate and n > 0) for n in stale_counts)
    guard = SafetyStopPart(lambda: next(detections), clock=lambda: 0.0)
    commands = [guard.run(0.3, 0.5, mode) for _ in stale_counts]
    assert guard.latched
    assert (commands[0], commands[69], commands[-1]) == ((0.3, 0.5), STOP, (steering, 0))
