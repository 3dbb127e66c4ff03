"""The policy that controllers imitate: it follows the centerline from the true pose."""

import math

from repair_racing.core.centerline import Centerline
from repair_racing.core.drive_command import Command, clamp_unit
from repair_racing.sim.vehicle_model import MAX_STEER_RAD, REAR_AXLE_M, WHEELBASE_M

LOOKAHEAD_M = 0.55
LOOKAHEAD_S = 0.3  # applies above 1.8 m/s, which the expert's own throttle never reaches
THROTTLE_LOOKAHEAD_M = 1.2
STRAIGHT_THROTTLE, CURVE_THROTTLE = 0.12, 0.095


def expert(
    track: Centerline, x_m: float, y_m: float, heading_rad: float, speed_mps: float, near_s_m: float | None = None
) -> Command:
    """Return pure pursuit from the centerline, plus a feedback term whose gain is low until near the road's edge.

    At the expert's own speeds the command depends on the pose alone, so a single frame can predict it.
    """
    s_m, cte_m = track.locate_point(x_m, y_m, near_s_m)
    *line_point, nominal_heading_rad = track.get_pose(s_m)
    # In a curve, a car on the centerline heads slightly outward.
    nominal_heading_rad -= REAR_AXLE_M * float(track.curvature[int(s_m / track.step_m) % len(track.path)])

    def compute_target(lookahead_m: float, origin: complex, direction_rad: float) -> complex:
        """Return the centerline point `lookahead_m` ahead as forward + i left, from the rear axle."""
        direction = complex(math.cos(direction_rad), math.sin(direction_rad))
        return (complex(*track.get_pose(s_m + lookahead_m)[:2]) - origin) / direction + REAR_AXLE_M

    target = compute_target(max(LOOKAHEAD_M, LOOKAHEAD_S * speed_mps), complex(*line_point), nominal_heading_rad)
    steering = math.atan2(-2 * WHEELBASE_M * target.imag, abs(target) ** 2) / MAX_STEER_RAD
    heading_error_rad = math.remainder(heading_rad - nominal_heading_rad, math.tau)
    steering += 0.8 * heading_error_rad + 1.5 * heading_error_rad**3
    steering -= min(max(0.1 * math.tanh(12 * cte_m) + 0.4 * cte_m + 4 * cte_m**3, -1.5), 1.5)
    far_target = compute_target(THROTTLE_LOOKAHEAD_M, complex(x_m, y_m), heading_rad)
    curve_weight = min(abs(math.atan2(far_target.imag, far_target.real)) / 0.6, 1)
    throttle = STRAIGHT_THROTTLE + (CURVE_THROTTLE - STRAIGHT_THROTTLE) * curve_weight
    return Command(clamp_unit(steering), throttle)
