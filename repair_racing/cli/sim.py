"""`repair-racing sim`: the embedded simulator as a server for any Donkey client."""

import signal

from pydantic import Field

from repair_racing.core.config_base import Config
from repair_racing.core.donkey_config import DEFAULT_HOST, DEFAULT_PORT


class SimulatorServerConfig(Config):
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535, description="port to listen on; 0 selects a free one")
    host: str = Field(default=DEFAULT_HOST, description="address to listen on; the protocol has no authentication")
    track: str = Field(default="circuit", description="circuit, oval, sweepers, hairpins, or a centerline CSV file")
    look: str = Field(default="park", description="park, mountain, desert, hall or carpet")
    corruption: str = Field(default="none", description="corruption of the frames: a name, or package.module:name")
    severity: float = Field(default=1.0, description="severity of the corruption, from 0 to 3")
    seed: int = Field(default=0, ge=0, description="seed of the scenery, the sensor noise and the corruption")
    rate_hz: float = Field(default=20.0, description="frames per second")
    speed_up: float = Field(default=1.0, description="simulated seconds per second")


def run(config: SimulatorServerConfig) -> None:
    from repair_racing.corruptions import Weather
    from repair_racing.sim import SimServer, Simulator

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    weather = Weather(config.corruption, config.severity, config.seed)
    simulator = Simulator(config.track, config.seed, config.look)
    with SimServer(simulator, config.host, config.port, config.rate_hz, config.speed_up, weather) as server:
        track = f"{config.track} ({simulator.track.length_m:.1f} m)"
        print(f"Serving {track} on {config.host}:{server.port}. Ctrl-C stops.", flush=True)
        server.wait()
