"""Runs several nodes in one process, where they call each other directly: `composed_nodes NAME... [--ros-args ...]`."""

import argparse
import sys

from repair_racing.ros.bringup.node_table import COMPOSABLE_NODES, load_node_type
from repair_racing.ros.common.node_main import run_nodes


def main(args: list[str] | None = None) -> int:
    args = sys.argv[1:] if args is None else args
    split_index = args.index("--ros-args") if "--ros-args" in args else len(args)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=COMPOSABLE_NODES)
    names = parser.parse_args(args[:split_index]).names
    return run_nodes([load_node_type(name) for name in COMPOSABLE_NODES if name in names], args[split_index:])


if __name__ == "__main__":
    sys.exit(main())
