"""Follows names to the values that they were given. It only suggests where to edit, so it may be wrong."""

import ast
from collections.abc import Iterable

from gradsleuth.diagnosis.patches import syntax
from gradsleuth.diagnosis.patches.syntax import text

_FARTHEST = 6  # Assignments and calls to follow back from a line.


def assignments(name: ast.expr) -> list[tuple[ast.stmt, ast.expr]]:
    """Each statement that sets this name or attribute, with the value, in the nearest scope that has any."""
    wanted = text(name)
    holders = syntax.Function | ast.Module if isinstance(name, ast.Name) else ast.ClassDef | ast.Module
    for holder in (one for one in syntax.around(name) if isinstance(one, holders)):
        inside = [node for node in syntax.walk(holder) if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)]
        own = [node for node in inside if isinstance(name, ast.Attribute) or syntax.scope(node) is holder]
        found: list[tuple[ast.stmt, ast.expr]] = [
            (node, value) for node in own for target, value in pairs_in(node) if text(target) == wanted
        ]
        if found or (isinstance(holder, syntax.Function) and wanted in parameters(holder)):
            return found
    return []


def pairs_in(node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> list[tuple[ast.expr, ast.expr]]:
    """Each target, with its own value where `a, b = c, d` spells that out."""
    pairs: list[tuple[ast.expr, ast.expr]] = []
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        if node.value:
            targets, values = syntax.elements(target), syntax.elements(node.value)
            is_spelled_out = isinstance(target, ast.Tuple | ast.List) and len(targets) == len(values)
            pairs += zip(targets, values if is_spelled_out else [node.value] * len(targets), strict=True)
    return pairs


def parameters(function: syntax.Function) -> list[str]:
    return [one.arg for one in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)]


def definition(name: ast.expr) -> ast.expr | None:
    """What a name was last given above its use, or else anywhere if it belongs to an outer scope."""
    if not isinstance(name, ast.Name | ast.Attribute):
        return None
    found, use = assignments(name), syntax.statement(name)
    above = [value for node, value in found if node.lineno < use.lineno]
    outer = [value for node, value in found if syntax.scope(node) is not syntax.scope(name)]
    return above[-1] if above else outer[0] if outer else _passed_in(name)


def _passed_in(name: ast.expr) -> ast.expr | None:
    """The argument for a parameter, if its function is called in one place."""
    function = syntax.scope(name)
    if not isinstance(function, ast.FunctionDef) or text(name) not in parameters(function):
        return None
    owner = syntax.parent(function)
    called_as = owner.name if isinstance(owner, ast.ClassDef) and function.name == "__init__" else function.name
    uses = syntax.calls(syntax.walk(syntax.file_of(name).tree), called_as)
    position = parameters(function).index(text(name)) - isinstance(owner, ast.ClassDef)
    return syntax.argument(uses[0], position, text(name)) if len(uses) == 1 and position >= 0 else None


def value_of(node: ast.expr) -> ast.expr:
    """The expression behind any chain of names."""
    for _ in range(_FARTHEST):
        node = definition(node) or node
    return node


def is_a_variable(name: ast.expr) -> bool:
    given = assignments(name) if isinstance(name, ast.Name | ast.Attribute) else []
    return any(syntax.called(value) in ("Variable", "add_weight") for _, value in given)


def function_named(name: ast.expr) -> ast.FunctionDef | ast.Lambda | None:
    """The user's function that a name, or `self.name`, stands for."""
    value = value_of(name)
    if isinstance(value, ast.Lambda):
        return value
    wanted = text(value).rpartition(".")[2]
    found = (node for node in syntax.walk(syntax.file_of(name).tree) if isinstance(node, ast.FunctionDef))
    return None if syntax.library_of(value) else next((node for node in found if node.name == wanted), None)


def results_of(function: ast.FunctionDef | ast.Lambda) -> list[ast.expr]:
    if isinstance(function, ast.Lambda):
        return [function.body]
    returns = (node for node in syntax.walk(function) if isinstance(node, ast.Return))
    return [node.value for node in returns if node.value and syntax.scope(node) is function]


def feeding(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """These nodes, and then all that their names and the user's functions stand for, nearest first."""
    found = dict.fromkeys(part for node in nodes for part in syntax.walk(node))
    newest = list(found)
    for _ in range(_FARTHEST):
        behind: list[ast.AST] = []
        for name in (node for node in newest if isinstance(node, ast.Name | ast.Attribute)):
            if isinstance(name.ctx, ast.Load) and not syntax.library_of(name):
                value = definition(name)
                function = None if value else function_named(name)
                behind += [value] if value else results_of(function) if function else []
        newest = [part for node in behind for part in syntax.walk(node) if part not in found]
        found.update(dict.fromkeys(newest))
    return list(found)


def names_read(node: ast.AST) -> set[str]:
    """Such as `x`, `self` and `self.w`."""
    return _names(node, ast.Load)


def names_set(node: ast.AST) -> set[str]:
    items = (
        text(one.optional_vars) for one in syntax.walk(node) if isinstance(one, ast.withitem) and one.optional_vars
    )
    return _names(node, ast.Store) | set(items)


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    names = (one for one in syntax.walk(node) if isinstance(one, ast.Name | ast.Attribute))
    return {text(one) for one in names if isinstance(one.ctx, use) and not syntax.library_of(one)}


def following_from(names: set[str], statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    """The statements that compute something from these names, directly or through one another."""
    names, found = set(names), []
    for node in statements:
        if names & names_read(node) and names_set(node):
            names |= names_set(node)
            found.append(node)
    return found


def leading_to(names: set[str], statements: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that these names are computed by, in their order."""
    names, found = set(names), []
    for node in reversed(statements):
        if names & names_set(node):
            names |= names_read(node)
            found.append(node)
    return found[::-1]
