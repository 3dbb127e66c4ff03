"""Unity's Donkey car as a kinematic bicycle whose throttle is torque."""

import math
from typing import NamedTuple

from repair_racing.core.drive_command import clamp_unit

WHEELBASE_M = 0.2
REAR_AXLE_M = 0.096  # behind the car's origin
HALF_WIDTH_M = 0.1
MAX_STEER_RAD = math.radians(16)
FULL_TORQUE_MPS2 = 3.125  # four wheels of torque 100 and radius 0.32 on a mass of 50, at 8 Unity units per meter
DRAG_TIME_CONSTANT_S = 4.3  # of wheel damping and drag
GRAVITY_MPS2 = 9.81


class VehicleState(NamedTuple):
    x_m: float
    y_m: float
    heading_rad: float
    speed_mps: float  # negative in reverse


class Controls(NamedTuple):
    steering: float
    throttle: float
    brake: float


def clamp_controls(steering: float, throttle: float, brake: float) -> Controls:
    return Controls(clamp_unit(float(steering)), clamp_unit(float(throttle)), min(max(float(brake), 0.0), 1.0))


def advance_speed_mps(speed_mps: float, throttle: float, brake: float, duration_s: float, grade: float = 0.0) -> float:
    """Return the speed after `duration_s`. `grade` is the rise over the run along the car's heading."""
    magnitude_mps = abs(speed_mps)
    torque = 1 - 0.1 * magnitude_mps / 3.1 if magnitude_mps < 3.1 else max(0.9 - 0.4 * (magnitude_mps - 3.1) / 1.9, 0)
    acceleration_mps2 = FULL_TORQUE_MPS2 * torque * throttle - speed_mps / DRAG_TIME_CONSTANT_S - GRAVITY_MPS2 * grade
    speed_mps += acceleration_mps2 * duration_s
    return math.copysign(max(abs(speed_mps) - FULL_TORQUE_MPS2 * brake * duration_s, 0), speed_mps)


def advance_vehicle(state: VehicleState, controls: Controls, duration_s: float, grade: float = 0.0) -> VehicleState:
    x_m, y_m, heading_rad, start_speed_mps = state
    speed_mps = advance_speed_mps(start_speed_mps, controls.throttle, controls.brake, duration_s, grade)
    travel_m = (start_speed_mps + speed_mps) / 2 * duration_s
    turn_rad = -travel_m * math.tan(controls.steering * MAX_STEER_RAD) / WHEELBASE_M
    # The rear axle moves along the mean heading, and the origin rotates about it.
    mean_heading_rad, lateral_m = heading_rad + turn_rad / 2, REAR_AXLE_M * turn_rad
    return VehicleState(
        x_m + travel_m * math.cos(mean_heading_rad) - lateral_m * math.sin(mean_heading_rad),
        y_m + travel_m * math.sin(mean_heading_rad) + lateral_m * math.cos(mean_heading_rad),
        math.remainder(heading_rad + turn_rad, math.tau),
        speed_mps,
    )
