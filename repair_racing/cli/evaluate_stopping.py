"""`repair-racing evaluate stopping`."""

from repair_racing.cli.evaluate import summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.evaluation.detection.config import StoppingConfig

COLUMNS = {
    "mean_speed_mps": "speed, m/s",
    "worst_stop_s": "worst time to the stop, s",
    "worst_distance_m": "worst distance, m",
    "crashes": "crashes",
    "resumed": "resumed",
}


def run(config: StoppingConfig) -> CommandOutput:
    from repair_racing.evaluation.detection.stopping import evaluate_stopping
    from repair_racing.evaluation.records import write_report
    from repair_racing.reporting.html_report import Section, Table

    result = evaluate_stopping(config)
    rows = [[name, *(f"{round(row[key], 2):g}" for key in COLUMNS)] for name, row in result["failures"].items()]
    sections = [Section(f"{config.trials} trials of each fault", table=Table(["fault", *COLUMNS.values()], rows))]
    write_report(config.out, "Stopping", f"On the track {config.track}.", result, sections)
    return summarize_report(result, sections, config.out)
