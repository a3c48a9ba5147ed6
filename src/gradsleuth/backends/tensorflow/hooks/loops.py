"""Hooks on the loops of the user's code, so that a long one can be left for the code after it.

The code is compiled with each loop drawing its items through a gate. Its text and line numbers stay the same.
"""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import linecache
import sys
import threading
from collections.abc import MappingView
from types import CodeType, FrameType
from typing import Any, Callable, Iterable, Iterator

from .events import Loop, LoopEnded, LoopStarted, LoopTurned
from .patching import Hooks, Wrapper

_GATE = "__gradsleuth_loop__"
# A function may be pickled into a process that has no gate, and scripts use names such as `iter` for themselves.
_BUILTINS = "__import__('builtins')"
_THROUGH_THE_GATE = f"{_BUILTINS}.__dict__.get('{_GATE}', {_BUILTINS}.iter)(None)"
_CATCH = "__gradsleuth_catch__"
_WHAT_TO_CATCH = f"{_BUILTINS}.__dict__.get('{_CATCH}', {_BUILTINS}.tuple)()"
_COUNTED = 10**6
_FOREVER = "__import__('itertools').repeat(None)"

sources: dict[str, str] = {}  # The text of the user's files, by the path that Python runs them under.
patched: dict[str, str] = {}  # The text that runs in place of a file, by its path.
_rewrites: list[Callable[[str], Rewrite]] = []


class Rewrite(ast.NodeTransformer):
    """Puts gates into one of the user's files."""

    spares_functions = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if self.spares_functions else self.generic_visit(node)


def add_rewrite(hooks: Hooks, for_file: Callable[[str], Rewrite]) -> None:
    _rewrites.append(for_file)
    hooks.callback(_rewrites.remove, for_file)


def through_gate(gate: str, label: object, value: ast.expr) -> Any:
    """The expression `gate(label, value)`, or just the value in a process that has no such gate."""
    call = _expression(f"{_BUILTINS}.__dict__.get('{gate}', lambda _, value: value)({label!r}, None)", value)
    call.args[1] = value
    return call


def compile_gated(text: str, path: str, flags: int = 0) -> CodeType:
    sources[path] = text
    tree = ast.parse(text, path)
    imported = (
        getattr(node, "module", None) or getattr(node, "name", "")
        for node in ast.walk(tree)
        if isinstance(node, (ast.ImportFrom, ast.alias))
    )
    uses_numba = any(name.partition(".")[0] == "numba" for name in imported)  # It would refuse a gate.
    for rewrite in [*(for_file(path) for for_file in _rewrites), _Gating()]:
        rewrite.spares_functions = uses_numba
        tree = rewrite.visit(tree)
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
        loop = Loop(frame.f_code.co_filename, frame.f_lineno, length=length)
        if isinstance(items, range) and items.step == 1:
            loop.start = items.start
        elif isinstance(items, (list, tuple, dict, MappingView)):
            loop.is_collection, loop.first_item = True, next(iter(items), None)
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
        if not is_users(loader.path):
            return original(loader, name)
        return compile_gated(patched.get(loader.path) or loader.get_source(name), loader.path)

    @hooks.wrap(linecache, "updatecache")  # AutoGraph converts the text that this gives.
    def _(original: Wrapper, path: str, *more: Any, **named: Any) -> Any:
        if path not in patched:
            return original(path, *more, **named)
        lines = patched[path].splitlines(True)
        linecache.cache[path] = (len(patched[path]), None, lines, path)
        return lines


def let_statements_catch(hooks: Hooks, catch: Callable[[FrameType], Any]) -> None:
    """When a bare call of the user's raises, `catch` gets its frame, and gives the exceptions that end there."""
    hooks.replace(builtins, _CATCH, lambda: catch(sys._getframe(1)))


def is_a_bare_call(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)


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


class _Gating(Rewrite):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        self.generic_visit(node)
        if not is_a_bare_call(node):
            return node
        handler = ast.ExceptHandler(_expression(_WHAT_TO_CATCH, node), None, [ast.Pass()])
        return ast.copy_location(ast.Try([node], [handler], [], []), node)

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
