"""The parameters of a connection to a Donkey simulator, shared by the nodes and the commands."""

from pydantic import Field

from repair_racing.core.config_base import Config

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 9091
DEFAULT_SCENE = "mini_monaco"
DEFAULT_MAX_CTE_M = 1.0  # gym-donkeycar's `max_cte` of 8 Unity units


class DonkeyConfig(Config):
    """A base class for every configuration that has the source `donkey`."""

    host: str = Field(default=DEFAULT_HOST, description="address of the Donkey simulator")
    port: int = Field(default=DEFAULT_PORT, ge=1, le=65535, description="port of the Donkey simulator")
    scene: str = Field(default=DEFAULT_SCENE, description="scene to load in the Donkey simulator")
    max_cte_m: float = Field(
        default=DEFAULT_MAX_CTE_M, gt=0, description="cross-track error that counts as a crash in the Donkey simulator"
    )
