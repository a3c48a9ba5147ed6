"""Which gradient code a script has yet to reach, going by the names in its text.

It only decides whether a run goes on, and what is listed if it does not. So it errs towards too much.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections import Counter
from typing import Any, Iterable, Iterator, NamedTuple

_ASKS_FOR_A_GRADIENT = re.compile(
    r"(compute_|get_|value_and_)?gradients?|(batch_)?jacobian|hessians|jvp|\w*minimize\w*|sample_chain"
    r"|fit(_generator|_surrogate\w*)?|train(_on_batch|_step|_and_evaluate)?"
)
_OTHER_LIBRARIES = ("np", "numpy")
_SPEAK = ("print", "format", "info", "scalar")
_RUN_A_SESSION = ("run", "eval")
_CALLED_BY_THE_CLASS = ("__init__", "__call__", "call")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.While, ast.ListComp)


class Lines(NamedTuple):
    filename: str
    first: int
    last: int

    def holds(self, filename: str, line: int) -> bool:
        return filename == self.filename and self.first <= line <= self.last


def _lines(filename: str, nodes: Iterable[ast.AST]) -> Lines:
    parts = [part for node in nodes for part in ast.walk(node) if hasattr(part, "lineno")]
    return Lines(filename, min(p.lineno for p in parts), max(getattr(p, "end_lineno", p.lineno) for p in parts))


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _executed(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All that runs with these nodes, which the bodies of the functions that they define do not."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not isinstance(node, _DEFINITIONS):
            yield node
            pending += ast.iter_child_nodes(node)


def _blocks(node: ast.AST) -> Iterator[list[Any]]:
    for _, value in ast.iter_fields(node):
        if isinstance(value, list) and value and isinstance(value[0], (ast.stmt, ast.ExceptHandler)):
            yield value


class UnreachedCode:
    def __init__(self, sources: dict[str, str]) -> None:
        self._trees: dict[str, ast.Module] = {}
        for filename, text in sources.items():
            with contextlib.suppress(SyntaxError, ValueError):
                self._trees[filename] = ast.parse(text)
        everything = [(filename, node) for filename, tree in self._trees.items() for node in ast.walk(tree)]
        self._definitions = [(filename, node) for filename, node in everything if isinstance(node, _DEFINITIONS)]
        self._functions: set[str] = set()  # Those that lead to a gradient.
        self._aliases: set[str] = set()  # Names that were given something made from one of them.
        while self._learn_names([node for _, node in everything]):
            pass
        stored = Counter(_name(node) for _, node in everything if isinstance(getattr(node, "ctx", None), ast.Store))
        counters = (node.target for _, node in everything if isinstance(node, (ast.For, ast.AugAssign)))
        self._varying = {name for name, count in stored.items() if count > 1}
        self._varying.update(_name(part) for target in counters for part in ast.walk(target))
        self._varying -= {"", "self"}
        self._parameters = {node.arg for _, node in everything if isinstance(node, ast.arg)}

    def _learn_names(self, nodes: list[ast.AST]) -> bool:
        before = len(self._functions) + len(self._aliases)
        for node in nodes:
            if isinstance(node, _DEFINITIONS) and self._gradient_code(self._body_of(node)):
                self._functions.add(node.name)
            elif isinstance(node, ast.alias) and node.asname and node.name in self._functions:
                self._functions.add(node.asname)
            elif isinstance(node, ast.Assign) and self._gradient_code([node.value]):
                self._aliases.update(filter(None, map(_name, node.targets)))
        return len(self._functions) + len(self._aliases) > before

    @staticmethod
    def _body_of(definition: Any) -> list[ast.stmt]:
        if not isinstance(definition, ast.ClassDef):
            return list(definition.body)
        methods = (part for part in definition.body if isinstance(part, ast.FunctionDef))
        return [statement for method in methods if method.name in _CALLED_BY_THE_CLASS for statement in method.body]

    def _gradient_code(self, nodes: Iterable[ast.AST], also_called: Iterable[str] = ()) -> list[int]:
        """The lines at which these nodes may take a gradient."""
        called, found = {*self._aliases, *also_called}, []
        for node in _executed(nodes):
            if isinstance(node, ast.Call):
                name, owner = _name(node.func), _name(getattr(node.func, "value", node))
                if name in called or (_ASKS_FOR_A_GRADIENT.fullmatch(name) and owner not in _OTHER_LIBRARIES):
                    found.append(node.lineno)
            elif isinstance(node, (ast.Name, ast.Attribute)) and _name(node) in self._functions:
                found.append(node.lineno)
        return sorted(found)

    def after(self, filename: str, line: int, sessions: bool, inclusive: bool = False) -> list[Lines]:
        """The statements of this line's function that come after it, and may take a gradient."""
        following: list[ast.stmt] = []
        parameters: list[str] = []
        node: Any = self._trees.get(filename)
        while node is not None:
            if isinstance(node, _DEFINITIONS):
                following, parameters = [], [part.arg for part in ast.walk(node) if isinstance(part, ast.arg)]
            inside = [
                (b, i) for b in _blocks(node) for i, s in enumerate(b) if _lines(filename, [s]).holds(filename, line)
            ]
            for block, index in inside[:1]:
                following = block[index + 1 :] + following
            following = [node, *following] if inclusive and not inside else following
            node = inside[0][0][inside[0][1]] if inside else None
        called = [*parameters, *(self._session_runners() if sessions else ())]
        lines = (self._gradient_code([statement], called) for statement in following)
        return [Lines(filename, found[0], found[0]) for found in lines if found]

    def _session_runners(self) -> set[str]:
        names, size = set(_RUN_A_SESSION), 0
        while len(names) > size:
            size = len(names)
            names |= {node.name for _, node in self._definitions if self._gradient_code(self._body_of(node), names)}
        return names

    def _loop_at(self, filename: str, line: int) -> list[Any]:
        nodes = ast.walk(self._trees[filename]) if filename in self._trees else ()
        return [node for node in nodes if isinstance(node, _LOOPS) and node.lineno == line][:1]

    def steers(self, filename: str, line: int) -> bool:
        """Whether the variable of the loop on this line does more than appear in a message."""
        for loop in (node for node in self._loop_at(filename, line) if isinstance(node, ast.For)):
            names, body = set(map(_name, ast.walk(loop.target))) - {""}, list(_executed(loop.body))
            messages = (n for n in body if isinstance(n, ast.JoinedStr) or _name(getattr(n, "func", loop)) in _SPEAK)
            spoken = {part for message in messages for part in ast.walk(message)}
            return any(isinstance(node, ast.Name) and node.id in names and node not in spoken for node in body)
        return False

    def branches(self, filename: str, line: int, sessions: bool) -> list[Lines]:
        """The gradient code of the loop on this line that only some of its turns reach."""
        called = self._session_runners() if sessions else set()
        pending: list[tuple[str, list[Any]]] = [(filename, self._loop_at(filename, line))]
        followed: set[str] = set()
        found = []
        while pending:
            file, nodes = pending.pop()
            names = {_name(node) for node in _executed(nodes)} & (self._functions | called) - followed
            followed |= names
            pending += [(f, self._body_of(node)) for f, node in self._definitions if node.name in names]
            for block in self._conditional_blocks(nodes):
                if self._gradient_code(block, called):
                    found.append(_lines(file, block))
        return sorted(found)

    def _conditional_blocks(self, nodes: list[Any]) -> Iterator[list[ast.stmt]]:
        for block in [nodes, *(block for node in _executed(nodes) for block in _blocks(node))]:
            for index, statement in enumerate(block):
                if isinstance(statement, ast.If) and self._may_change(statement.test):
                    skips_the_rest = isinstance(statement.body[-1], (ast.Continue, ast.Return))
                    yield from (statement.body, statement.orelse, block[index + 1 :] if skips_the_rest else [])

    def _may_change(self, test: ast.expr) -> bool:
        """An option, such as `args.penalty` or `self.penalty`, does not."""
        parts = list(ast.walk(test))
        owners = {node.value for node in parts if isinstance(node, ast.Attribute)}
        given = any(isinstance(node, ast.Name) and node.id in self._parameters and node not in owners for node in parts)
        return given or any(isinstance(node, ast.Call) or _name(node) in self._varying for node in parts)
