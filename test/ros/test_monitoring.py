import pytest

from repair_racing.control import Controller
from repair_racing.corruptions import Weather
from repair_racing.inference import Runtime
from repair_racing.ros.common.status_messages import CameraStatus, CarStatus
from repair_racing.ros.monitoring.race_statistics import RaceStatistics
from repair_racing.ros.monitoring.unprotected_car import UnprotectedCar
from repair_racing.sim import Simulator
from support.graph_harness import write_constant_controller

NODE_PARAMETERS = {"camera": {"track": "circuit", "look": "park", "rate_hz": 20.0, "seed": 3}, "controller": {}}
LIVE_PARAMETERS = {"controller": "plain", "corruption": "rain", "severity": 1.0, "seed": 3}


def test_late_first_status_does_not_distort_speed_or_answered_fraction():
    statistics = RaceStatistics()
    for now_s, frame_count, distance_m in [(10.0, 60, 3.0), (11.0, 61, 4.5)]:
        statistics.add_camera_status(CameraStatus(5.0, frame_count, "none"), CarStatus(distance_m=distance_m), now_s)
    assert {"mean_speed_mps": 1.5, "distance_m": 4.5, "answered": 1.0}.items() <= statistics.get_result().items()


@pytest.mark.parametrize("corruption", ["rain", "covered"])
def test_unprotected_car_equals_the_bare_controller_with_no_delay(corruption):
    simulator, weather = Simulator("circuit", 3, "park"), Weather(corruption, 1.0, 3)
    controller = Controller("plain", None, Runtime())
    observation = simulator.step(0, 0)
    for index in range(14):
        observation = simulator.step(*controller(weather.apply(observation.frame, index)))

    car = UnprotectedCar(NODE_PARAMETERS)
    for frame_count in (4, 4, 15):
        car.drive(frame_count, LIVE_PARAMETERS | {"corruption": corruption})
    image, snapshot = car.get_snapshot()
    assert (snapshot.x_m, snapshot.y_m) == pytest.approx((observation.x_m, observation.y_m))
    assert snapshot.distance_m > 0.05
    assert (image == weather.apply(observation.frame, 14)).all()


def test_unprotected_car_restarts_after_each_crash_and_sums_its_distance(tmp_path):
    parameters = LIVE_PARAMETERS | {"controller": str(write_constant_controller(tmp_path / "full_lock.onnx", 1.0, 1.0))}
    car = UnprotectedCar(NODE_PARAMETERS)
    while not car.crash_count:
        car.drive(car.frame_count + 1, parameters)
    first = car.get_result()
    car.drive(3 * first["frames"], parameters)
    result = car.get_result()
    assert (result["crashes"], result["rms_cte_m"]) == (3, first["rms_cte_m"])
    assert result["distance_m"] == pytest.approx(3 * first["distance_m"], abs=0.02)
