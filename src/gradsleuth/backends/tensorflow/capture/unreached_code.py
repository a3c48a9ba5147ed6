"""The shape of the user's code, for the parts of it that a run did not reach.

Nothing here knows what trains. Code that did not run may do anything, unless it plainly only prints or computes.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
from typing import Any, Iterable, Iterator, NamedTuple

from ..hooks import loops

_PLAIN_LIBRARIES = ("numpy", "math", "time", "logging", "json", "matplotlib")
_PLAIN_METHODS = ("numpy", "item", "ravel", "tolist", "result", "format", "append", "pop", "popleft", "mean", "info")
_PLAIN_BUILTINS = set(vars(builtins)) - {"exec", "eval", "next", "map"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def executed(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All that runs with these nodes, which the bodies of the functions that they define do not."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not isinstance(node, _DEFINITIONS):
            yield node
            pending += ast.iter_child_nodes(node)


def blocks(node: ast.AST) -> Iterator[list[Any]]:
    for _, value in ast.iter_fields(node):
        if isinstance(value, list) and value and isinstance(value[0], (ast.stmt, ast.ExceptHandler)):
            yield value


def _last_line(statement: Any) -> int:
    last = getattr(statement, "end_lineno", None)  # From Python 3.8.
    return int(last or max(getattr(part, "lineno", 0) for part in ast.walk(statement)))


def _holds(statement: Any, line: int) -> bool:
    return bool(statement.lineno <= line <= _last_line(statement))


def _own_break(node: Any) -> int | None:
    """The line of a `break` that ends this loop, and that neither shares its line nor lies in a `with` or `try`."""
    for statement in (statement for block in blocks(node) for statement in block):
        if isinstance(statement, ast.Break) and statement.lineno > node.lineno:
            return statement.lineno
        line = _own_break(statement) if isinstance(statement, ast.If) else None
        if line:
            return line
    return None


class LoopLines(NamedTuple):
    head: int
    body: int  # Its first line.
    last: int
    way_out: int | None  # From this line on, the code goes on as after a `break`.
    counts: bool  # It goes through a `range`.


class SourceFile:
    def __init__(self, text: str) -> None:
        self._tree: ast.AST = ast.Pass()
        with contextlib.suppress(SyntaxError, ValueError):
            self._tree = ast.parse(text)
        self.loops_around = functools.lru_cache(maxsize=None)(self._loops_around)
        self.is_a_bare_call = functools.lru_cache(maxsize=None)(self._is_a_bare_call)
        self._plain = set(_PLAIN_BUILTINS)
        for node in ast.walk(self._tree):
            if isinstance(node, _DEFINITIONS):
                self._plain.discard(node.name)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                for alias in node.names:
                    library = (getattr(node, "module", None) or alias.name).partition(".")[0]
                    name = alias.asname or alias.name.partition(".")[0]
                    (self._plain.add if library in _PLAIN_LIBRARIES else self._plain.discard)(name)

    def open_calls(self, nodes: Iterable[ast.AST]) -> list[int]:
        """The lines at which these nodes call something that may take a gradient."""
        return sorted(node.lineno for node in executed(nodes) if isinstance(node, ast.Call) and self._is_open(node))

    def _is_open(self, call: ast.Call) -> bool:
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        return getattr(root, "id", "") not in self._plain and getattr(call.func, "attr", "") not in _PLAIN_METHODS

    def call_after(self, line: int, inclusive: bool = False) -> int | None:
        """The first open call in the statements of this line's function that come after it."""
        following: list[ast.AST] = []
        node: ast.AST | None = self._tree
        while node is not None:
            if isinstance(node, _DEFINITIONS):
                following = []
            inside = [(block, i) for block in blocks(node) for i, part in enumerate(block) if _holds(part, line)]
            if not inside:
                following += [node] if inclusive else []
                break
            block, index = inside[0]
            following, node = block[index + 1 :] + following, block[index]
        return min(self.open_calls(following), default=None)

    def _statements_around(self, line: int) -> list[tuple[Any, list[Any]]]:
        """Those of this line's function, outermost first, each with the rest of its block."""
        found: list[tuple[Any, list[Any]]] = []
        node = self._tree
        while True:
            inside = ((part, block[i + 1 :]) for block in blocks(node) for i, part in enumerate(block))
            statement = next((one for one in inside if _holds(one[0], line)), None)
            if statement is None:
                return found
            node = statement[0]
            found = [] if isinstance(node, _DEFINITIONS) else [*found, statement]

    def _loops_around(self, line: int) -> list[LoopLines]:
        """Outermost first."""
        found, after = [], None
        for node, rest in self._statements_around(line):
            after = rest[0].lineno if rest else after
            if isinstance(node, (ast.For, ast.While)):
                after = after if node.orelse else _own_break(node) or after
                counts = getattr(getattr(getattr(node, "iter", None), "func", None), "id", "") == "range"
                found.append(LoopLines(node.lineno, node.body[0].lineno, _last_line(node), after, counts))
            elif not isinstance(node, ast.If):  # A jump out of a `with` or `try` would skip its end.
                after = None
        return found

    def start_of_statement(self, line: int) -> int:
        return next((int(node.lineno) for node, _ in self._statements_around(line)[-1:]), line)

    def _is_a_bare_call(self, line: int) -> bool:
        return any(loops.is_a_bare_call(node) for node, _ in self._statements_around(line)[-1:])

    def loop_variables(self, line: int) -> set[str]:
        targets = (node.target for node in ast.walk(self._tree) if isinstance(node, ast.For) and node.lineno == line)
        return {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}


@functools.lru_cache(maxsize=None)
def source_file(filename: str) -> SourceFile:
    """One of the user's."""
    return SourceFile(loops.sources.get(filename, ""))
