"""The embedded simulator: Unity's car and camera on its own tracks and themes."""

from repair_racing.sim.expert_policy import expert
from repair_racing.sim.rendering.themes import THEMES, Theme, random_look
from repair_racing.sim.server.tcp_server import SimServer
from repair_racing.sim.simulator import Observation, Simulator, compute_flow_px
from repair_racing.sim.tracks.layouts import TRACKS, load_track, random_track
from repair_racing.sim.tracks.track import Track

__all__ = [
    "THEMES",
    "TRACKS",
    "Observation",
    "SimServer",
    "Simulator",
    "Theme",
    "Track",
    "compute_flow_px",
    "expert",
    "load_track",
    "random_look",
    "random_track",
]
