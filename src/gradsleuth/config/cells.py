"""Translates cells to Python with IPython's own transformer, and keeps every line in its place.

Magics and shell lines become calls on `get_ipython()`. In a run, that gives a shell which does nothing.
"""

import ast
import functools
import re
import warnings

from IPython.core import alias, inputtransformer2, magics
from IPython.core.splitinput import LineInfo

# These only measure or silence the Python that follows them, which is the notebook's own code.
_TRANSPARENT_CELL_MAGIC = re.compile(r"\s*%%(time|timeit|capture|prun)\b")
_TRANSPARENT_LINE_MAGIC = "time"


class _Transformer(inputtransformer2.TransformerManager):
    def do_one_token_transform(self, lines: list[str]) -> tuple[bool, list[str]]:
        """IPython joins lines that end in a backslash. Empty lines take their place, so that line numbers hold."""
        changed, after = super().do_one_token_transform(lines)  # type: ignore[no-untyped-call]
        if len(after) < len(lines):
            at = next(index for index, line in enumerate(after) if line != lines[index]) + 1
            after[at:at] = ["\n"] * (len(lines) - len(after))
        return changed, after


_TRANSFORMER = _Transformer()  # type: ignore[no-untyped-call]


class Session:
    """The cells of one notebook, in order."""

    def __init__(self) -> None:
        self.futures: set[str] = set()
        self._names: set[str] = set()

    def translate(self, original: list[str]) -> tuple[list[str], list[int]]:
        """Gives as many lines of Python, and the indexes of the lines that will not be executed."""
        start = next((index for index, line in enumerate(original) if line.strip()), len(original))
        skipped: list[int] = []
        while start < len(original) and (_TRANSPARENT_CELL_MAGIC.match(original[start]) or not original[start].strip()):
            start += 1
        lines = [f"# {line}" if line.strip() else "" for line in original[:start]] + self._python(original[start:])
        lines += [""] * (len(original) - len(lines))
        tree = _parsed("\n".join(lines))
        if tree is None:  # As in Jupyter, the cells before it still run.
            return [f"exec({chr(10).join(lines)!r})", *(f"# {line}" for line in original[1:])], skipped
        for node in sorted((n for n in ast.walk(tree) if isinstance(n, ast.Call)), key=lambda n: -n.col_offset):
            if _is_shell_call(node) and not _unwrap_statement(node, lines):
                skipped.append(node.lineno - 1)
        self._hoist_future_imports(tree, lines)
        self._names.update(filter(None, map(_bound_name, ast.walk(tree))))
        return lines, sorted(set(skipped))

    def _python(self, lines: list[str]) -> list[str]:
        text = "\n".join(lines).rstrip()
        if "\n" not in text and self._is_automagic(text.strip()):
            text = f"%{text.strip()}"
        try:
            with warnings.catch_warnings(action="ignore"):
                return _TRANSFORMER.transform_cell(text).split("\n")[:-1] if text else []
        except (SyntaxError, RuntimeError):
            return lines

    def _is_automagic(self, line: str) -> bool:
        """A cell of one line may leave out the `%`, unless the name is a variable's."""
        words = LineInfo(line)
        may_be_a_variable = words.ifun in self._names or ("*" in self._names and _parsed(line) is not None)
        assigns = words.the_rest.startswith(("=", ",", ":"))
        return words.ifun in _line_magics() and not (words.esc or may_be_a_variable or assigns)

    def _hoist_future_imports(self, tree: ast.Module, lines: list[str]) -> None:
        for node in reversed(tree.body):
            if isinstance(node, ast.ImportFrom) and node.module == "__future__":
                self.futures.update(name.name for name in node.names)
                _replace(node, "pass", lines)


@functools.cache
def _line_magics() -> set[str]:
    tables = (getattr(getattr(magics, name), "magics", {}) for name in dir(magics) if name.endswith("Magics"))
    aliases = {name for name, _ in alias.default_aliases()}
    return aliases.union(*(table.get("line", ()) for table in tables))


def _parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _is_shell_call(call: ast.Call) -> bool:
    method = call.func
    return isinstance(method, ast.Attribute) and ast.unparse(method.value) == "get_ipython()"


def _unwrap_statement(call: ast.Call, lines: list[str]) -> bool:
    """Puts `model.fit()` in place of `%time model.fit()`. Tells whether the call was of that kind."""
    match call.args:
        case [ast.Constant(name), ast.Constant(str(statement))] if name == _TRANSPARENT_LINE_MAGIC:
            trial = list(lines)
            _replace(call, statement, trial)
            if "\n" not in statement and statement.strip() and _parsed("\n".join(trial)):
                lines[:] = trial
                return True
    return False


def _replace(node: ast.stmt | ast.expr, text: str, lines: list[str]) -> None:
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    before, after = lines[first].encode()[: node.col_offset], lines[last].encode()[node.end_col_offset :]
    lines[first : last + 1] = [before.decode() + text + after.decode()] + [""] * (last - first)


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.alias(name, asname):
            return asname or name.partition(".")[0]
    return None
