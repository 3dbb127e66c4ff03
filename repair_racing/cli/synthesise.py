"""`repair-racing synthesise SOURCE`."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.options import CommandOutput
from repair_racing.core.errors import UserError
from repair_racing.core.file_io import check_outside
from repair_racing.evaluation.detection.config import SynthesisConfig


class SynthesisCommandConfig(SynthesisConfig):
    source: Positional[str] = Field(
        description="a tub, video, bag or image directory of clean frames, or sim for the simulator"
    )


def run(config: SynthesisCommandConfig) -> CommandOutput:
    from tqdm import tqdm

    from repair_racing.datasets.labeled_images import write_labeled_images
    from repair_racing.datasets.scenes import SIMULATOR, generate_simulated_scenes, read_recorded_scenes

    if config.source != SIMULATOR:
        check_outside(config.out, config.source, config.depth or config.source)
        scenes = read_recorded_scenes(config.source, config.frames, 0.0, config.depth, config.depth_units)
    elif config.depth:
        raise UserError(f"depth={config.depth} does not apply to source={SIMULATOR!r}, which has its own depth")
    else:
        scenes = generate_simulated_scenes(config.frames, config.seed)
    progress = tqdm(scenes, "synthesizing", config.frames, leave=False, delay=1)
    counts = write_labeled_images(progress, config.out, config.seed, config.scale)
    if not counts:
        raise UserError(f"no readable frame among those chosen from {config.source}; raise --frames")
    summary = ", ".join(f"{count} {name}" for name, count in counts.items())
    return CommandOutput(
        {"out": str(config.out), "pictures": counts}, f"wrote {summary} images and maps to {config.out}"
    )
