"""The table of commands, and the dispatch to the chosen one."""

import gc
import importlib
import logging
import typing
from collections.abc import Mapping, Sequence

from repair_racing.core.errors import UserError, check_choice

PROGRAM = "repair-racing"
HELP_FLAGS = ("-h", "--help")

# Each command is a module of this package, imported only when it is chosen. The module has either `run(config)`, whose
# annotation names the Config class that defines the options, or `dispatch(arguments)` for a group of subcommands.
COMMANDS = {
    "race": "run the ROS graph and print the result",
    "sim": "serve the embedded simulator over the Donkey protocol",
    "collect": "record the centerline expert as a tub",
    "inspect": "find which frames of a recording are corrupted, how and where",
    "fit": "fit the models to your own car",
    "import-pilot": "convert a Donkey pilot into a controller",
    "synthesise": "generate corrupted frames with their ground truth from your own images",
    "train": "run one training method and export a verified ONNX file",
    "evaluate": "measure driving, repair, detection or robustness",
    "bench": "time the models and the graph on this machine",
    "doctor": "check this machine and print the fix for each failure",
}


def format_choices(label: str, summaries: Mapping[str, str]) -> str:
    return "\n".join([f"{label}s:", *(f"  {name:<14}{summary}" for name, summary in summaries.items())])


def select_subcommand(program: str, label: str, summaries: Mapping[str, str], arguments: Sequence[str]) -> str:
    """Return the name in `arguments[0]`, or print the help that lists the names and exit."""
    if not arguments:
        raise UserError(f"{label.upper()} is required; see `{program} --help`")
    if arguments[0] in HELP_FLAGS:
        print(f"usage: {program} {label.upper()} [OPTIONS]\n\n{format_choices(label, summaries)}")
        raise SystemExit(0)
    check_choice(label, arguments[0], summaries)
    return arguments[0]


def run_command(name: str, description: str, arguments: Sequence[str]) -> int:
    """Run a command such as `fit` or `evaluate open-loop`, which is the module `evaluate_open_loop`."""
    module = importlib.import_module(f"repair_racing.cli.{name.replace('-', '_').replace(' ', '_')}")
    if hasattr(module, "dispatch"):
        return int(module.dispatch(arguments))

    from repair_racing.cli.options import JSON_FIELD, CommandOutput, parse_options, print_output

    annotations = typing.get_type_hints(module.run)
    config_class = annotations["config"]
    fields = config_class.model_fields | ({"json": JSON_FIELD} if annotations["return"] is CommandOutput else {})
    values = parse_options(fields, arguments, f"{PROGRAM} {name}", description)
    as_json = values.pop("json", False)
    output = module.run(config_class(**values))
    return print_output(output, as_json) if output else 0


def dispatch(arguments: Sequence[str]) -> int:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("repair_racing").setLevel(logging.INFO)
    name = select_subcommand(PROGRAM, "command", COMMANDS, arguments)
    if set(HELP_FLAGS).isdisjoint(arguments):
        return run_command(name, COMMANDS[name], arguments[1:])
    # Garbage collection, during the imports and at exit, would take a quarter of the time of --help.
    gc.disable()
    try:
        return run_command(name, COMMANDS[name], arguments[1:])
    finally:
        gc.freeze()
        gc.enable()
