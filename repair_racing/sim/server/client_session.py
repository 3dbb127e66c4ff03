"""One client's car: applies its requests and encodes its telemetry, in Unity's axes and units."""

import math

from repair_racing.corruptions import Weather
from repair_racing.sim.server.protocol import ImageFormat, Request, convert_to_yaw_deg, encode_response
from repair_racing.sim.simulator import Observation, Simulator
from repair_racing.sim.vehicle_model import Controls, clamp_controls
from repair_racing.sources.donkey.protocol import UNITS_PER_M, pack_depth

NODE_STRIDE = 2  # in centerline points
START_LINE_M = 0.6
ORIGIN_HEIGHT_M = 0.07


class ClientSession:
    """`reset_delay_frames` is the number of frames that still show the old pose after `reset_car`; see `SimServer`."""

    def __init__(self, simulator: Simulator, weather: Weather, reset_delay_frames: int = 0) -> None:
        self.simulator, self._weather, self._reset_delay_frames = simulator, weather, reset_delay_frames
        self._node_count = len(simulator.track.points[::NODE_STRIDE])
        self._image_format = ImageFormat()
        self._time_s = self._last_motion_s = self._acceleration_mps2 = self._yaw_rate_radps = 0.0
        self._frame_index = self._frames_until_reset = 0
        self._observation: Observation
        self._hit = False
        self._reset_car()
        self._idle_position = self._observation.x_m, self._observation.y_m

    @property
    def idle_s(self) -> float:
        return self._time_s - self._last_motion_s

    def handle_request(self, request: Request) -> bytes:
        """Return the response, which is empty for most requests."""
        match request.get_string("msg_type"):
            case "control":
                self._controls = clamp_controls(*map(request.get_float, Controls._fields))
            case "reset_car" if self._reset_delay_frames:
                self._frames_until_reset = self._frames_until_reset or self._reset_delay_frames + 1
            case "reset_car":
                self._reset_car()
                self._hit = False
            case "cam_config":
                self._image_format = self._image_format.apply_request(request)
            case "set_position":
                self._teleport_car(request)
            case "node_position" if 0 <= (index := request.get_integer("index")) < self._node_count:
                return self._encode_node(index)
        return b""

    def advance_time(self, duration_s: float) -> bytes:
        """Step the car under the current controls. Return the start line's message if the car crossed it."""
        if self._frames_until_reset:
            self._frames_until_reset -= 1
            self._hit |= self._observation.crashed  # Unity's car rebounds and touches again; its reset keeps `hit`
            if not self._frames_until_reset:
                self._reset_car()
        previous = self._observation
        to_start_line_m = self.simulator.track.compute_progress_m(self.simulator.s_m, START_LINE_M)
        self._observation = current = self.simulator.step(*self._controls, duration_s=duration_s)
        self._time_s += duration_s
        self._hit |= current.crashed and not previous.crashed
        self._acceleration_mps2 = (current.speed_mps - previous.speed_mps) / duration_s
        self._yaw_rate_radps = math.remainder(current.heading_rad - previous.heading_rad, math.tau) / duration_s
        if math.dist(self._idle_position, (current.x_m, current.y_m)) > 1 / UNITS_PER_M:
            self._idle_position, self._last_motion_s = (current.x_m, current.y_m), self._time_s
        if (to_start_line_m > 0) == (to_start_line_m > current.distance_m - previous.distance_m):
            return b""
        return encode_response("collision_with_starting_line", {"starting_line_index": 0, "timeStamp": self._time_s})

    def encode_telemetry(self) -> bytes:
        observation, track, s_m = self._observation, self.simulator.track, self.simulator.s_m
        hit, self._hit = self._hit, False
        fields = {
            "steering_angle": self._controls.steering, "throttle": self._controls.throttle,
            "time": round(self._time_s, 6), "speed": abs(observation.speed_mps), "hit": "barrier" if hit else "none",
            "pos_x": observation.x_m, "pos_y": ORIGIN_HEIGHT_M + track.get_height_m(s_m), "pos_z": observation.y_m,
            "vel_x": 0.0, "vel_y": 0.0, "vel_z": observation.speed_mps,
            "accel_x": 0.0, "accel_y": 0.0, "accel_z": self._acceleration_mps2,
            "gyro_x": 0.0, "gyro_y": -self._yaw_rate_radps, "gyro_z": 0.0,
            "pitch": 0.0, "yaw": convert_to_yaw_deg(observation.heading_rad), "roll": 0.0,
            "cte": observation.cte_m * UNITS_PER_M, "totalNodes": self._node_count,
            "activeNode": int(s_m / track.step_m / NODE_STRIDE) % self._node_count,
            "fenced": track.fenced,  # an extension: leaving the road is always reported as a hit
        }  # fmt: skip
        index, self._frame_index = self._frame_index, self._frame_index + 1
        depth_m = observation.depth_m if self._weather.needs_depth(index) else None
        image = self._image_format.encode_frame(self._weather.apply(observation.frame, index, depth_m))
        depth = {"depth": pack_depth(observation.depth_m)} if self._image_format.depth else {}
        return encode_response("telemetry", fields, image=image, **depth)

    def _reset_car(self) -> None:
        self._observation = self.simulator.reset()
        self._controls = Controls(0.0, 0.0, 1.0)
        self._frames_until_reset = 0
        self._weather.reset()

    def _encode_node(self, index: int) -> bytes:
        track = self.simulator.track
        s_m = index * NODE_STRIDE * track.step_m
        x_m, y_m, heading_rad = track.get_pose(s_m)
        position_m = {"pos_x": x_m, "pos_y": track.get_height_m(s_m), "pos_z": y_m}
        position = {name: value_m * UNITS_PER_M for name, value_m in position_m.items()}
        half_yaw_rad = math.radians(convert_to_yaw_deg(heading_rad)) / 2
        rotation = {"Qx": 0.0, "Qy": math.sin(half_yaw_rad), "Qz": 0.0, "Qw": math.cos(half_yaw_rad)}
        return encode_response("node_position", {"index": index, **position, **rotation})

    def _teleport_car(self, request: Request) -> None:
        x_m, _, y_m = (request.get_float(f"pos_{axis}") / UNITS_PER_M for axis in "xyz")
        heading_rad = self._observation.heading_rad
        if "Qw" in request.fields:
            heading_rad = math.pi / 2 - 2 * math.atan2(request.get_float("Qy"), request.get_float("Qw"))
        s_m, offset_m = self.simulator.track.locate_point(x_m, y_m)
        heading_rad -= self.simulator.track.get_pose(s_m)[2]
        self._observation = self.simulator.place(s_m, offset_m, heading_rad, self._observation.speed_mps)
        self._hit = self._observation.crashed
