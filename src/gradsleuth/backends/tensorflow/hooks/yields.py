"""Follows NaN and Inf through the NumPy code of the user's functions, up to where a generator hands them over.

Each value that a function assigns, returns or yields is compiled to pass through a gate.
"""

from __future__ import annotations

import ast
import builtins
import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any, Iterator

import numpy as np

from ....records.arrays import Array
from . import loops
from .patching import Hooks

_GATE = "__gradsleuth_value__"
_MOST_KEPT = 32
_HANDS_OVER, _RETURNS = "<hands over>", "<returns>"  # In place of a name that is written.


@dataclass
class BadItem:
    """An array with NaN or Inf that a generator yielded, or that a dataset's `__getitem__` returned."""

    array: Array
    number: int  # Of the item, from 0.
    filename: str
    line: int  # The first that had the bad value.
    was_given: bool  # That line found it in one of its variables.


class _Thread(threading.local):
    def __init__(self) -> None:
        self.origins: dict[tuple[object, str], tuple[str, int, bool]] = {}  # By a function's code and a name in it.
        self.returned: tuple[str, int, bool] | None = None


bad_items: list[BadItem] = []


def install(hooks: Hooks) -> None:
    thread = _Thread()
    counts: dict[FrameType, int] = {}  # The items that each generator has yielded.

    def follow(reads: tuple[str, ...], writes: tuple[str, ...], value: Any, frame: FrameType) -> None:
        code, bad = frame.f_code, next(_bad_arrays(value), None)
        returned, thread.returned = thread.returned, None
        number = 0
        if _HANDS_OVER in writes and code.co_name == "__getitem__":
            index = frame.f_locals.get(code.co_varnames[1]) if code.co_argcount > 1 else 0
            number = int(index) if isinstance(index, (int, np.integer)) else 0
        elif _HANDS_OVER in writes:
            number = counts[frame] = counts.get(frame, -1) + 1
        if bad is None:
            for name in writes:
                thread.origins.pop((code, name), None)
            return
        known = [thread.origins[code, name] for name in reads if (code, name) in thread.origins]
        scope = {**frame.f_globals, **frame.f_locals}
        was_given = any(next(_bad_arrays(scope.get(name)), None) is not None for name in reads)
        origin = known[0] if known else returned or (code.co_filename, frame.f_lineno, was_given)
        thread.origins.update(((code, name.rstrip("[")), origin) for name in writes)
        thread.returned = origin if _RETURNS in writes or _HANDS_OVER in writes else None
        if _HANDS_OVER in writes and len(bad_items) < _MOST_KEPT:
            bad_items.append(BadItem(np.array(bad), number, *origin))

    def gate(names: tuple[tuple[str, ...], tuple[str, ...]], value: Any) -> Any:
        if isinstance(value, (np.ndarray, np.floating, float, tuple, dict)):
            hooks.guarded(None, follow, *names, value, sys._getframe(1))
        return value

    hooks.replace(builtins, _GATE, gate)
    hooks.callback(bad_items.clear)
    loops.add_rewrite(hooks, lambda _: _Gating())


def _bad_arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, (tuple, dict)):
        for part in list(value.values() if isinstance(value, dict) else value)[:_MOST_KEPT]:
            yield from _bad_arrays(part)
    elif isinstance(value, (np.ndarray, np.floating, float)) and not isinstance(value, np.memmap):
        array = np.asarray(value)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            yield array


def _names(node: ast.AST) -> tuple[str, ...]:
    return tuple(part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _written(target: ast.expr) -> tuple[str, ...]:
    """A finite value that goes into a part of an array leaves the rest as it was, so that name is marked."""
    if isinstance(target, ast.Subscript):
        return tuple(f"{name}[" for name in _names(target.value))
    return _names(target) if not isinstance(target, ast.Attribute) else ()


class _Gating(loops.Rewrite):
    _function = ""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._function = self._function, node.name
        super().visit_FunctionDef(node)
        self._function = outer
        return node

    def _gate(self, node: Any, writes: tuple[str, ...]) -> Any:
        reads = _names(node.value) if node.value else ()
        self.generic_visit(node)
        if self._function and node.value:
            node.value = loops.through_gate(_GATE, (reads, writes), node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        return self._gate(node, tuple(name for target in node.targets for name in _written(target)))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """The result shows only once it is stored, so the name is read again on the same line."""
        if not self._function or not isinstance(node.target, ast.Name):
            return node
        name = node.target.id
        again = ast.copy_location(ast.Name(name, ast.Load()), node)
        check = ast.Expr(loops.through_gate(_GATE, ((name, *_names(node.value)), (name,)), again))
        return [node, ast.copy_location(check, node)]

    def visit_Return(self, node: ast.Return) -> Any:
        return self._gate(node, (_HANDS_OVER if self._function == "__getitem__" else _RETURNS,))

    def visit_Yield(self, node: ast.Yield) -> Any:
        return self._gate(node, (_HANDS_OVER,))
