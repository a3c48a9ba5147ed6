"""Follows names back through Python source, where no trace reaches."""

import ast

from gradsleuth.records import Site


def lines_feeding(source: str, line: int) -> dict[int, ast.stmt]:
    """The statements whose results, going by names alone, may reach the statement on `line`."""
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return {}
    found: dict[int, ast.stmt] = {}
    pending = [s for s in statements if s.lineno <= line <= (s.end_lineno or s.lineno) and not hasattr(s, "body")]
    names: set[str] = set()
    while pending:
        statement = pending.pop()
        found[statement.lineno] = statement
        fresh = _names(own_parts(statement), ast.Load) - names
        names |= fresh
        pending += [s for s in statements if s.lineno not in found and _defines(s) & fresh]
        if isinstance(statement, ast.FunctionDef):
            pending += [s for s in ast.walk(statement) if isinstance(s, ast.stmt) and s.lineno not in found]
    return found


def own_parts(statement: ast.stmt) -> list[ast.AST]:
    """The expressions of a statement, without those of the statements nested in it."""
    return [
        node for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt) for node in ast.walk(child)
    ]


def _names(parts: list[ast.AST], context: type[ast.expr_context]) -> set[str]:
    named = (node for node in parts if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, context))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in named}


def _defines(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    parts = own_parts(statement)
    if isinstance(statement, ast.Expr):  # `items.append(x)` and `shuffle(items)` change `items`.
        call = statement.value
        changed = [getattr(call.func, "value", None), *call.args[:1]] if isinstance(call, ast.Call) else []
        return {node.id for node in changed if isinstance(node, ast.Name)}
    filled = [node.value for node in parts if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)]
    return _names(parts, ast.Store) | {node.id for node in filled if isinstance(node, ast.Name)}


def spans(statements: dict[int, ast.stmt], site: Site) -> bool:
    """Whether the site is in one of the statements. Of a compound statement, only the first line counts."""
    return any(
        s.lineno <= site.line <= (s.lineno if hasattr(s, "body") else s.end_lineno or s.lineno)
        for s in statements.values()
    )
