"""`repair-racing evaluate closed-loop`."""

from repair_racing.cli.evaluate import check_output_directory, summarize_report
from repair_racing.cli.options import CommandOutput
from repair_racing.evaluation.closed_loop.config import ClosedLoopConfig


def run(config: ClosedLoopConfig) -> CommandOutput:
    from repair_racing.evaluation.closed_loop.report import create_sections, create_tables
    from repair_racing.evaluation.closed_loop.sweep import evaluate_closed_loop
    from repair_racing.evaluation.records import write_report

    check_output_directory(config.out, config.reference)
    sweep = evaluate_closed_loop(config)
    summary = (
        f"{len(sweep.episodes)} runs of {config.seconds:g} s in the "
        f"{'embedded' if config.source == 'sim' else 'Donkey'} simulator, repairing "
        f"{'flagged frames' if config.gate else 'every frame'}, with a command latency of {config.delay} frames, "
        f"the safety stop {'on' if config.safety_stop else 'off'}, and the reference {config.reference}."
    )
    write_report(config.out, "Closed loop", summary, sweep.result, create_sections(sweep))
    return summarize_report(sweep.result, create_tables(sweep.result)[::-1], config.out)
