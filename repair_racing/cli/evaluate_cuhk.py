"""`repair-racing evaluate cuhk`."""

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.evaluate import summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import UserPath
from repair_racing.evaluation.detection.config import CuhkConfig

METRICS = {
    "accuracy": "accuracy",
    "accuracy_variance": "its variance",
    "miou": "mIoU",
    "f_measure": "F-measure",
    "type_accuracy": "type accuracy",
    "flagged": "flagged",
}


class CuhkCommandConfig(CuhkConfig):
    directory: Positional[UserPath] = Field(description="holds image/ and gt/, as the CUHK blur set does")


def run(config: CuhkCommandConfig) -> CommandOutput:
    from repair_racing.evaluation.detection.cuhk import evaluate_cuhk
    from repair_racing.evaluation.records import write_report
    from repair_racing.reporting.html_report import Section, Table, format_number

    result = evaluate_cuhk(config.directory, config)
    counts = " and ".join(f"{count} {name}" for name, count in result["pictures"].items() if count)
    table = Table(list(METRICS.values()), [[format_number(result[key]) for key in METRICS]], labels=0)
    sections = [Section(f"Means over {counts} images", table=table)]
    write_report(config.out, "CUHK protocol", f"The test images of {config.directory}.", result, sections)
    return summarize_report(result, sections, config.out)
