"""Reading a Donkey car's `myconfig.py` without running it."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import expand_user_path

MAX_BYTES = 2**20
MAX_LENGTH = 10_000  # of a computed string or list
MAX_NUMBER = 2**64

ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
UNARY: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {ast.Eq: operator.eq, ast.NotEq: operator.ne}
CALLS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "round": round}
NOT_COMPUTABLE = (ArithmeticError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would give."""

    path: Path
    line: int


class DonkeySettings(Mapping[str, Any]):
    """Settings by name. Asking for one that the file computes in code raises `UserError`, even through `get`."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        if isinstance(value, Unknown):
            raise UserError(f"{value.path}, line {value.line}: {name} is computed by code; write its plain value there")
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def read_file(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_BYTES // 2**20} MB; give your car's myconfig.py")
        try:
            module = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise UserError(f"{path} is not Python ({error}); fix that line, or give another file") from error
        self._apply_statements(module.body, path)

    def _apply_statements(self, statements: list[ast.stmt], path: Path) -> None:
        for statement in statements:
            try:
                self._apply_statement(statement, path)
            except NOT_COMPUTABLE:
                self._values.update(dict.fromkeys(_find_assigned_names(statement), Unknown(path, statement.lineno)))

    def _apply_statement(self, statement: ast.stmt, path: Path) -> None:
        match statement:
            case ast.Assign(targets, value):
                computed = self._evaluate(value)
                for target in targets:
                    self._assign(target, computed)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._evaluate(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self._evaluate(ast.BinOp(target, op, value)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as owner, "append"), [item], [])):
                self._values[name] = self._evaluate(ast.BinOp(owner, ast.Add(), ast.List([item], ast.Load())))
            case ast.If(test, body, otherwise):
                self._apply_statements(body if self._evaluate(test) else otherwise, path)
            case ast.FunctionDef() | ast.ClassDef():
                pass
            case _:
                raise ValueError(statement)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._values[name] = value
            case ast.Subscript(ast.Name(name), key):
                self[name][self._evaluate(key)] = value
            case ast.Tuple(targets):
                for element, item in zip(targets, value, strict=True):
                    self._assign(element, item)
            case _:
                raise ValueError(target)

    def _evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self[name]
            case ast.List(items):
                return [self._evaluate(item) for item in items]
            case ast.Tuple(items):
                return tuple(self._evaluate(item) for item in items)
            case ast.Dict(keys, values):
                return {self._evaluate(key): self._evaluate(item) for key, item in zip(keys, values, strict=True)}
            case ast.Subscript(owner, key):
                return self._evaluate(owner)[self._evaluate(key)]
            case ast.UnaryOp(op, operand):
                return UNARY[type(op)](self._evaluate(operand))
            case ast.BinOp(left, op, right):
                return _evaluate_arithmetic(op, self._evaluate(left), self._evaluate(right))
            case ast.Compare(left, [comparison], [right]):
                return COMPARISONS[type(comparison)](self._evaluate(left), self._evaluate(right))
            case ast.IfExp(test, body, otherwise):
                return self._evaluate(body if self._evaluate(test) else otherwise)
            case ast.Call(ast.Name(name), [argument], []):
                return CALLS[name](self._evaluate(argument))
        raise ValueError(node)


def read_myconfig(path: str | Path) -> DonkeySettings:
    """The settings in `path`, over those of a `config.py` beside it, as donkeycar layers them."""
    path = expand_user_path(path)
    if path.is_dir():
        path /= "myconfig.py"
    if not path.is_file():
        raise UserError(f"{path} does not exist; give your car's myconfig.py")
    config = DonkeySettings()
    if (defaults := path.with_name("config.py")).is_file():
        config.read_file(defaults)
    config.read_file(path)
    return config


def _evaluate_arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    """Numbers, and joined strings or lists, of bounded size."""
    if all(isinstance(side, int | float) and abs(side) < MAX_NUMBER for side in (left, right)):
        return ARITHMETIC[type(op)](left, right)
    if isinstance(op, ast.Add) and len(left) + len(right) <= MAX_LENGTH:
        return left + right
    raise ValueError(op)


def _find_assigned_names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case (
                ast.Name(name, ast.Store() | ast.Del())
                | ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del())
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
            ):
                yield name
