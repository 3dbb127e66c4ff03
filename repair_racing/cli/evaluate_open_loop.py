"""`repair-racing evaluate open-loop`."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.evaluate import check_output_directory, summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import UserPath
from repair_racing.evaluation.open_loop.config import OpenLoopConfig


class OpenLoopCommandConfig(OpenLoopConfig):
    recording: Positional[UserPath] = Field(description="a tub, video, bag or image directory, with clean frames")


def run(config: OpenLoopCommandConfig) -> CommandOutput:
    from repair_racing.evaluation.open_loop.report import create_sections, create_tables
    from repair_racing.evaluation.open_loop.scoring import evaluate_open_loop
    from repair_racing.evaluation.records import write_report

    check_output_directory(config.out, config.reference, config.recording)
    scores = evaluate_open_loop(config.recording, config)
    result = scores.result
    references = "; ".join(dict.fromkeys(reference or "none" for reference in result["references"].values()))
    summary = (
        f"{result['frames']} frames from the last {1 - result['start']:.0%} of {config.recording}, repairing "
        f"{'flagged frames' if config.gate else 'every frame'}. Reference: {references}."
    )
    write_report(config.out, "Open loop", summary, result, create_sections(scores))
    output = summarize_report(result, create_tables(result)[::-1], config.out)
    return output._replace(text=f"{summary}\n\n{output.text}")
