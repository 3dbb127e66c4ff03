"""Reads a ROS parameter file before the nodes start, so that its errors are reported by name, and merges values."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from repair_racing.core.errors import UserError
from repair_racing.ros.common.parameters import Values

Sections = Mapping[str, Values]  # by node name pattern

MAX_FILE_BYTES = 1_000_000
MAX_PARAMETER_COUNT = 100_000  # YAML aliases can expand a small file exponentially


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for key, count in Counter(key.value for key, _ in node.value).most_common(1):
            if count > 1:
                raise yaml.MarkedYAMLError(problem=f"{key} is given twice", problem_mark=node.start_mark)
        return mapping


def read_parameter_file(path: Path) -> Sections:
    """Values remain strings, because YAML would read the string `off` as false. Nested names are joined by dots."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"params_file={path} is over the limit of 1 MB; start from config/race.yaml")
        document = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"cannot read the parameter file {path} ({error.strerror}); check the path") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error

    sections: dict[str, dict[str, Any]] = {}
    stack: list[tuple[tuple[str, ...], Any]] = [((), document or {})]
    for _ in range(MAX_PARAMETER_COUNT):
        if not stack:
            return sections
        keys, value = stack.pop()
        if isinstance(value, dict):
            stack += [((*keys, key), child) for key, child in reversed(value.items())]
        elif "ros__parameters" in keys[1:-1]:
            index = keys.index("ros__parameters", 1)
            pattern = "".join(f"/{key.strip('/')}" for key in keys[:index])
            sections.setdefault(pattern, {})[".".join(keys[index + 1 :])] = value
        elif value or keys[1:][-1:] != ("ros__parameters",):
            raise UserError(f"{path}: values belong under a node's `ros__parameters:`, as in config/race.yaml")
    raise UserError(f"params_file={path} has over {MAX_PARAMETER_COUNT:,} entries")


def matches_node(pattern: str, namespace: str, node_name: str) -> bool:
    """Match as rcl does, except that a bare node name matches in any namespace."""
    expression = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return pattern == f"/{node_name}" or bool(re.fullmatch(expression, f"{namespace.rstrip('/')}/{node_name}"))


def merge_values(
    node_names: Sequence[str], namespace: str, defaults: Values, sections: Sections, overrides: Values
) -> dict[str, dict[str, Any]]:
    """Return each node's values. Precedence rises from `defaults` to wildcards, the node's section and `overrides`."""
    merged = {}
    for name in node_names:
        patterns = [pattern for pattern in sections if matches_node(pattern, namespace, name)]
        patterns.sort(key=lambda pattern: not pattern.endswith("*"))
        file_values = {key: value for pattern in patterns for key, value in sections[pattern].items()}
        merged[name] = {**defaults, **file_values, **overrides}
    # These describe the car, so they reach every node, whichever section states them.
    myconfig = next((values["myconfig"] for values in reversed(merged.values()) if values.get("myconfig")), "")
    for values in merged.values():
        values["myconfig"] = values.get("myconfig") or myconfig
        if "controller" in merged.get("controller", ()):
            values["controller"] = merged["controller"]["controller"]
    return merged
