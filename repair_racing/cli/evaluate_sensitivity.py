"""`repair-racing evaluate sensitivity`."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.evaluate import check_output_directory, summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import UserPath
from repair_racing.datasets.splits import TEST_START
from repair_racing.evaluation.robustness.config import SensitivityConfig


class SensitivityCommandConfig(SensitivityConfig):
    recording: Positional[UserPath] = Field(description="a tub, or a directory in the SullyChen format")


def run(config: SensitivityCommandConfig) -> CommandOutput:
    from repair_racing.datasets.sampling import read_labeled_frames
    from repair_racing.datasets.steering_metrics import get_full_lock_deg
    from repair_racing.evaluation.inputs import load_inputs
    from repair_racing.evaluation.records import describe_run, write_report
    from repair_racing.evaluation.robustness.sensitivity_analysis import evaluate_sensitivity
    from repair_racing.evaluation.robustness.sensitivity_report import create_sections
    from repair_racing.sources import open_recording
    from repair_racing.training.steering.features import load_features

    check_output_directory(config.out, config.reference, config.recording)
    sample = read_labeled_frames(open_recording(config.recording), config.frames, config.start, TEST_START)
    inputs = load_inputs(config, config.reference, [config.controller], [config.repair])
    feature_name, extract_features = load_features(config.features, config.stages)
    result = {
        "recording": str(config.recording),
        **describe_run(config),
        "distance": f"FD-{feature_name}",
        **evaluate_sensitivity(sample, get_full_lock_deg([config.recording]), inputs, extract_features, config),
    }
    summary = (
        f"{config.controller} on {result['frames']} frames of {config.recording}. {result['distance']} has "
        f"{result['feature_count']} features, and is {result['floor']:.3f} between two halves of the clean frames."
    )
    sections = create_sections(result)
    write_report(config.out, "Sensitivity", summary, result, sections)
    return summarize_report(result, sections[:1], config.out)
