"""`repair-racing fit`: models for one's own car."""

import time

from pydantic import Field
from tyro.conf import Positional

from repair_racing.cli.evaluate import check_output_directory
from repair_racing.cli.options import CommandOutput
from repair_racing.core.config_base import UserPath
from repair_racing.training.fit.config import FitConfig


class FitCommandConfig(FitConfig):
    tubs: Positional[tuple[UserPath, ...]] = Field(min_length=1, description="tubs, bags, videos or images from home")
    out: UserPath = Field(description="the directory to write, for `models:=DIR`")


def run(config: FitCommandConfig) -> CommandOutput:
    from repair_racing.training.fit.output_directory import check_paths

    started_s = time.monotonic() - time.process_time()  # Python's own start counts too
    out = config.out
    check_paths(out, [*config.tubs, *config.venue], config.overwrite)
    check_output_directory(out, config.reference)
    from repair_racing.training.fit.report import format_report
    from repair_racing.training.fit.run import fit_models

    report = fit_models(config.tubs, out, config, started_s)
    return CommandOutput(report, format_report(report))
