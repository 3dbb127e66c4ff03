"""`repair-racing collect`: a tub of the centerline expert, with recoveries."""

import math
import signal
import time
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from pydantic import Field

from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import UserPath
from repair_racing.core.donkey_config import DonkeyConfig
from repair_racing.core.drive_command import PERIOD_S
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import check_empty_directory

EXTRA_INPUTS = {"pos/cte": "float", "pos/speed": "float", "applied/angle": "float"}


class CollectConfig(DonkeyConfig):
    source: Literal["sim", "donkey"] = Field(
        default="sim", description="sim, the embedded simulator, or donkey, a running Donkey simulator"
    )
    out: UserPath | None = Field(default=None, description="new directory for the tub (default: runs/tub_DATE_TIME)")
    frames: int = Field(
        default=6000, ge=1, le=10**7, description="frames to record; the Donkey simulator sends 20 per second"
    )
    stray_m: float = Field(
        default=0.35, ge=0, le=2, description="cross-track error that perturbations reach; 0 disables them"
    )
    seed: int = Field(default=0, ge=0, le=2**63, description="seed of the perturbations and of the embedded scenery")
    track: str = Field(default="circuit", description="track of the embedded simulator: a name or a centerline CSV")
    look: str = Field(default="park", description="look of the embedded simulator")
    wait_s: float = Field(default=120.0, ge=0.1, le=86400, description="timeout for a frame from the Donkey simulator")


def run(config: CollectConfig) -> CommandOutput:
    from tqdm import tqdm

    from repair_racing.sim import Simulator
    from repair_racing.sim.data_collection import Collector
    from repair_racing.sources import TubWriter
    from repair_racing.sources.donkey.client import DonkeyClient
    from repair_racing.sources.donkey.remote_simulator import RemoteSimulator

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = config.out or Path(time.strftime("runs/tub_%Y%m%d_%H%M%S"))
    check_empty_directory("out", directory)
    with ExitStack() as stack:
        simulator: Simulator | RemoteSimulator
        if config.source == "sim":
            simulator = Simulator(config.track, config.seed, config.look)
        else:
            client = stack.enter_context(DonkeyClient(config.host, config.port, config.scene, config.max_cte_m))
            simulator = RemoteSimulator(client, config.wait_s)
        collector = Collector(simulator, config.stray_m, config.seed)
        samples = islice(collector, config.frames)
        first_sample = next(samples)  # before the tub exists, so that a failed start leaves no directory
        tub = TubWriter(directory, EXTRA_INPUTS)
        start_time_s, squared_cte_sum = time.time(), 0.0
        stack.enter_context(suppress(KeyboardInterrupt))  # the tub is valid after every record
        try:
            for sample in tqdm(chain([first_sample], samples), total=config.frames, unit="frame", disable=None):
                extras = dict(zip(EXTRA_INPUTS, (sample.cte_m, sample.speed_mps, sample.applied.steering), strict=True))
                tub.write(sample.frame, sample.label, extras=extras, time_s=start_time_s + tub.record_count * PERIOD_S)
                squared_cte_sum += sample.cte_m**2
        except UserError as error:
            raise UserError(f"{error} ({directory} keeps the {tub.record_count} frames so far)") from None
    frame_count, crash_count = tub.record_count, collector.crash_count
    rms_cte_m = math.sqrt(squared_cte_sum / max(frame_count, 1))
    return CommandOutput(
        {"tub": str(directory), "frames": frame_count, "crashes": crash_count, "rms_cte_m": rms_cte_m},
        f"Wrote {frame_count} frames to {directory}: {crash_count} crashes, {rms_cte_m:.2f} m RMS cross-track error.",
    )
