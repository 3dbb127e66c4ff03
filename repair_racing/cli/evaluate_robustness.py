"""`repair-racing evaluate robustness`."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.evaluate import check_output_directory, summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import UserPath
from repair_racing.evaluation.robustness.config import RobustnessConfig


class RobustnessCommandConfig(RobustnessConfig):
    recording: Positional[UserPath] = Field(description="a tub, or a directory in the SullyChen format")


def run(config: RobustnessCommandConfig) -> CommandOutput:
    from repair_racing.datasets.sampling import read_labeled_frames
    from repair_racing.datasets.steering_metrics import get_full_lock_deg
    from repair_racing.evaluation.records import write_report
    from repair_racing.evaluation.robustness.report import create_sections, create_tables
    from repair_racing.evaluation.robustness.scoring import SETS, evaluate_robustness
    from repair_racing.sources import open_recording

    check_output_directory(config.out, config.reference, config.recording)
    sample = read_labeled_frames(open_recording(config.recording), config.frames, config.start)
    scores = evaluate_robustness(sample, get_full_lock_deg([config.recording]), config)
    result = {"recording": str(config.recording), **scores}
    summary = (
        f"{result['frames']} frames from the last {1 - config.start:.0%} of {config.recording}, in {len(SETS)} sets."
    )
    write_report(config.out, "Steering robustness", summary, result, create_sections(result, sample.frames, config))
    return summarize_report(result, create_tables(result), config.out)
