"""Tells whether hash order may reach a gradient. Forks share a hash seed, so only then is a cold run worth its import.

Each set that the user's code makes, and each value that it hashes, is compiled to pass through a gate. Numbers hash
alike in every process.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import numbers
from typing import Any, Iterator, Tuple

from . import loops
from .events import FunctionCall
from .patching import Hooks

_GATE = "__gradsleuth_hashed__"
_SETS = ("set", "frozenset")
_IGNORE_ORDER = ("sorted", "len", "min", "max", "isinstance")
_SAMPLE = 64  # Of a set's elements.

_Site = Tuple[str, int, int]


class HashOrder:
    def __init__(self, hooks: Hooks) -> None:
        self._hashed_others = False  # Than numbers.
        self._latest: dict[_Site, Any] = {}
        self._in_functions: set[_Site] = set()
        self._autograph = False
        hooks.replace(builtins, _GATE, self._gate)
        hooks.around(FunctionCall, self._function_called)
        loops.add_rewrite(hooks, lambda path: _Gating(path, self._in_functions))

    def _function_called(self, _: FunctionCall) -> Iterator[None]:
        self._autograph = True
        yield

    def _gate(self, label: tuple[_Site, str], value: Any) -> Any:
        site, kind = label
        self._hashed_others |= kind == "unseen" or not _hashes_alike(self._latest.get(site, ()))
        if kind == "hashed":
            self._latest[site] = (value,)
        else:  # It is kept, since it may be filled later.
            self._latest[site] = value if isinstance(value, (set, frozenset)) else ()
        return value

    def may_matter(self) -> bool:
        """So far. AutoGraph compiles a function from its text, and so without our gates."""
        unseen = self._autograph and not self._in_functions <= self._latest.keys()
        return self._hashed_others or unseen or not all(map(_hashes_alike, list(self._latest.values())))


def _hashes_alike(value: Any) -> bool:
    if isinstance(value, (set, frozenset, tuple)):
        return all(map(_hashes_alike, list(itertools.islice(value, _SAMPLE))))
    return isinstance(value, numbers.Number)


def _name_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def _makes_a_set(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):  # As in `ours.keys() & theirs.keys()`.
        called = (getattr(side, "func", None) for side in (node.left, node.right))
        return any(getattr(method, "attr", "") in ("keys", "items") for method in called)
    return isinstance(node, (ast.Set, ast.SetComp)) or (isinstance(node, ast.Call) and _name_of(node.func) in _SETS)


class _Gating(loops.Rewrite):
    def __init__(self, path: str, in_functions: set[_Site]) -> None:
        self._path, self._in_functions = path, in_functions
        self._depth = 0
        self._spared: set[ast.AST] = set()

    def _gated(self, kind: str, node: Any) -> Any:
        site = self._path, node.lineno, node.col_offset
        if self._depth:
            self._in_functions.add(site)
        return loops.through_gate(_GATE, (site, kind), node)

    def _spare_children_whose_order_is_lost(self, node: Any) -> None:
        if isinstance(node, ast.Call):
            self._spared.add(node.func)
            if _name_of(node.func) in _IGNORE_ORDER and not node.keywords:
                self._spared.update(node.args)
        elif isinstance(node, ast.Compare):
            self._spared.update([node.left, *node.comparators])
        for field in ("annotation", "returns", "cls"):  # These name a type. The last is that of a `case`.
            self._spared.update(ast.walk(getattr(node, field, None) or ast.Pass()))

    def visit(self, node: Any) -> Any:
        is_function = isinstance(node, (ast.FunctionDef, ast.Lambda))
        self._spare_children_whose_order_is_lost(node)
        # A method may put anything into the set that it returns, as in `set().union(*words)`.
        receiver = getattr(getattr(node, "func", None), "value", None)
        makes_a_set = _makes_a_set(node) or (receiver is not None and _makes_a_set(receiver))
        called = _name_of(node.func) if isinstance(node, ast.Call) else ""
        self._depth += is_function
        node = super().visit(node)
        self._depth -= is_function
        if called == "hash" and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
            node.args[0] = self._gated("hashed", node.args[0])
        if node in self._spared:
            return node
        if makes_a_set:
            return self._gated("set", node)
        is_passed_on = _name_of(node) in (*_SETS, "hash") and isinstance(node.ctx, ast.Load)  # `defaultdict(set)`
        return self._gated("unseen", node) if is_passed_on or called == "id" else node
