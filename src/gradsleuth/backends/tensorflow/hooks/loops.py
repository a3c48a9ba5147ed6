"""Hooks on the loops of the user's code, so that a long one can be left for the code after it.

The code is compiled with each loop drawing its items through a gate. Its text and line numbers stay the same.
"""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import sys
import threading
from collections.abc import MappingView
from types import CodeType
from typing import Any, Callable, Iterable, Iterator

from .events import Loop, LoopEnded, LoopStarted, LoopTurned
from .patching import Hooks, Wrapper

_GATE = "__gradsleuth_loop__"
# A function may be pickled into a process that has no gate, and scripts use names such as `iter` for themselves.
_BUILTINS = "__import__('builtins')"
_THROUGH_THE_GATE = f"{_BUILTINS}.__dict__.get('{_GATE}', {_BUILTINS}.iter)(None)"
_COUNTED = 10**6
_FOREVER = "__import__('itertools').repeat(None)"

sources: dict[str, str] = {}  # The text of the user's files, by the path that Python runs them under.


def compile_gated(text: str, path: str, flags: int = 0) -> CodeType:
    sources[path] = text
    tree = ast.parse(text, path)
    imported = (
        getattr(node, "module", None) or getattr(node, "name", "")
        for node in ast.walk(tree)
        if isinstance(node, (ast.ImportFrom, ast.alias))
    )
    tree = _Gating(compiles_bytecode=any(name.partition(".")[0] == "numba" for name in imported)).visit(tree)
    code: CodeType = compile(ast.fix_missing_locations(tree), path, "exec", flags, dont_inherit=True)
    return code


def install(hooks: Hooks, is_users: Callable[[str], bool]) -> None:
    def gate(items: Iterable[Any]) -> Iterator[Any]:
        if threading.current_thread() is not threading.main_thread():
            return iter(items)
        frame = sys._getframe(1)
        # `len` refuses a range that is meant to be endless.
        sized = items[:_COUNTED] if isinstance(items, range) else items
        length = len(sized) if isinstance(sized, (list, tuple, dict, MappingView, range)) else None
        loop = Loop(frame.f_code.co_filename, frame.f_lineno, type(items), length)
        return turns(loop, iter(items))

    def turns(loop: Loop, items: Iterator[Any]) -> Iterator[Any]:
        hooks.publish(LoopStarted(loop))
        try:
            for item in items:
                yield item
                loop.turns += 1
                if loop.is_followed:
                    hooks.publish(LoopTurned(loop))
                if loop.leaving:
                    return
        finally:
            hooks.publish(LoopEnded(loop))

    hooks.replace(builtins, _GATE, gate)

    @hooks.wrap(importlib.machinery.SourceFileLoader, "get_code")
    def _(original: Wrapper, loader: Any, name: str) -> Any:
        return compile_gated(loader.get_source(name), loader.path) if is_users(loader.path) else original(loader, name)


def _expression(text: str, at: ast.AST) -> Any:
    tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        ast.copy_location(node, at)
        node.end_lineno, node.end_col_offset = at.lineno, at.col_offset  # type: ignore[attr-defined]
    return tree


def _gated(items: ast.expr, at: ast.AST) -> Any:
    call = _expression(_THROUGH_THE_GATE, at)
    call.args = [items]
    return call


def _may_train(loop: ast.AST) -> bool:
    """A loop that yields runs beside its consumer, not around it."""
    kinds = {type(node) for node in ast.walk(loop)}
    return ast.Call in kinds and not kinds & {ast.Yield, ast.YieldFrom, ast.Await}


class _Gating(ast.NodeTransformer):
    def __init__(self, compiles_bytecode: bool) -> None:
        self._compiles_bytecode = compiles_bytecode

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if self._compiles_bytecode else self.generic_visit(node)  # Numba would refuse the gate.

    def visit_For(self, node: ast.For) -> ast.AST:
        gated = _may_train(node)
        self.generic_visit(node)
        node.iter = _gated(node.iter, node) if gated else node.iter
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        gated, first = _may_train(node.elt) and not node.generators[0].is_async, node.generators[0]
        self.generic_visit(node)
        first.iter = _gated(first.iter, node) if gated else first.iter
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        gated = _may_train(node) and not node.orelse
        self.generic_visit(node)
        if not gated:
            return node
        test = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], []), node.test)
        turn = ast.Name("__gradsleuth_turn__", ast.Store())
        return ast.copy_location(ast.For(turn, _gated(_expression(_FOREVER, node), node), [test, *node.body], []), node)
