"""Hooks on the conditions of the user's code, which tell the branches that ran from those that did not.

Each test of an `if`, and each comparison outside one, is compiled to pass its value through a gate.
"""

from __future__ import annotations

import ast
import builtins
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Callable, Iterator

from . import loops
from .patching import Hooks, Wrapper

_GATE = "__gradsleuth_condition__"


@dataclass(eq=False)
class Condition:
    filename: str
    test: ast.expr
    arms: dict[bool, list[Any]] | None  # The code that each outcome runs. None where the outcome is used as a value.
    outcomes: set[bool] = field(default_factory=set)
    tests: int = 0


@dataclass
class ConditionTested:
    """It is published for each new outcome, and otherwise ever more seldom."""

    condition: Condition
    outcome: bool
    is_new: bool
    frame: FrameType


_known: list[Condition] = []


def install(hooks: Hooks) -> None:
    def gate(number: int, value: Any) -> Any:
        condition = _known[number]
        if condition.arms is not None:
            value = bool(value)
        if len(condition.outcomes) < 2 and _is_one_truth(value):
            _count(hooks, condition, bool(value), sys._getframe(1))
        return value

    hooks.replace(builtins, _GATE, gate)
    hooks.callback(_known.clear)
    loops.add_rewrite(hooks, _Gating)


def follow_autograph(hooks: Hooks, running_lines: Callable[[FrameType], Iterator[tuple[str, int]]]) -> None:
    """AutoGraph compiles a function from its text, without the gates. An `if` that Python decides passes here."""

    def decided(original: Wrapper, value: Any, *args: Any) -> Any:
        caller = sys._getframe(3)
        if _is_one_truth(value) and "ag__" in caller.f_locals:
            place = next(running_lines(caller), None)
            for condition in _known:
                if (condition.filename, condition.test.lineno) == place and condition.arms is not None:
                    _count(hooks, condition, bool(value), caller)
                    break
        return original(value, *args)

    operators = "tensorflow.python.autograph.operators"
    for module, name in (("control_flow", "_py_if_stmt"), ("conditional_expressions", "_py_if_exp")):
        if hasattr(sys.modules.get(f"{operators}.{module}"), name):
            hooks.wrap(sys.modules[f"{operators}.{module}"], name)(decided)


def _count(hooks: Hooks, condition: Condition, outcome: bool, frame: FrameType) -> None:
    condition.tests += 1
    is_new = outcome not in condition.outcomes
    if is_new or condition.tests & (condition.tests - 1) == 0:
        condition.outcomes.add(outcome)
        hooks.publish(ConditionTested(condition, outcome, is_new, frame))


def _is_one_truth(value: Any) -> bool:
    """Of Python, NumPy or an eager tensor."""
    kind = type(value).__name__
    return kind in ("bool", "bool_") or (kind == "EagerTensor" and value.shape == ())


class _Gating(loops.Rewrite):
    def __init__(self, filename: str) -> None:
        self._filename = filename
        self._rest: dict[ast.AST, list[Any]] = {}  # The statements after each, in its block.

    def visit_Module(self, node: ast.Module) -> ast.AST:
        """The conditions describe a copy of the code, which has no gates in it."""
        plain = ast.parse(loops.sources[self._filename])
        self._plain = dict(zip(ast.walk(node), ast.walk(plain)))
        for block in (value for part in ast.walk(plain) for _, value in ast.iter_fields(part)):
            if isinstance(block, list):
                self._rest.update((one, block[i + 1 :]) for i, one in enumerate(block) if isinstance(one, ast.If))
        return self.generic_visit(node)

    def _gated(self, test: ast.expr, arms: dict[bool, list[Any]] | None) -> Any:
        _known.append(Condition(self._filename, self._plain[test], arms))  # type: ignore[arg-type]
        return loops.through_gate(_GATE, len(_known) - 1, test)

    def visit_If(self, node: ast.If) -> ast.AST:
        plain: Any = self._plain[node]
        arms = {True: plain.body, False: plain.orelse}
        if isinstance(plain.body[-1], (ast.Continue, ast.Return)):
            arms[False] = plain.orelse + self._rest[plain]
        return self._with_test(node, self._gated(node.test, arms))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        plain: Any = self._plain[node]
        return self._with_test(node, self._gated(node.test, {True: [plain], False: [plain]}))

    def visit_While(self, node: ast.While) -> ast.AST:
        return self._with_test(node, node.test)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        return self._gated(node, None)

    def _with_test(self, node: ast.If | ast.IfExp | ast.While, test: ast.expr) -> ast.AST:
        node.test = ast.Constant(None)  # So that its comparisons get no gates of their own.
        self.generic_visit(node)
        node.test = test
        return node
