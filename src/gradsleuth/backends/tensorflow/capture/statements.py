"""Reads from the syntax tree which names each statement of a file uses."""

from __future__ import annotations

import ast
from typing import Iterator

from ....records import Site
from ..step.lineage import Statement

_DESCRIBE_AN_ARRAY = ("shape", "size", "ndim", "dtype")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def by_line(text: str, file: str) -> dict[int, Statement]:
    found = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.stmt):
            parts = list(_own_parts(node))
            statement = _describe(parts, Site(file, node.lineno), isinstance(node, ast.For))
            last = max(getattr(part, "lineno", node.lineno) for part in parts)
            found.update(dict.fromkeys(range(node.lineno, last + 1), statement))
    return found


def _own_parts(statement: ast.stmt) -> Iterator[ast.AST]:
    yield statement
    for name, value in ast.iter_fields(statement):
        if name not in _BLOCKS:
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from ast.walk(child)


def _names(*trees: ast.AST | None) -> set[str]:
    return {node.id for tree in trees if tree for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _measured(part: ast.AST) -> list[ast.expr]:
    """What this expression takes only the length or the shape of."""
    if isinstance(part, ast.Attribute) and part.attr in _DESCRIBE_AN_ARRAY:
        return [part.value]
    if isinstance(part, ast.Call):
        function = getattr(part.func, "id", None) or getattr(part.func, "attr", "")
        if function in ("len", "shape") or function.endswith("_like"):
            return part.args[:1]
    return []


def _describe(parts: list[ast.AST], site: Site, is_loop: bool) -> Statement:
    measured = {id(node) for part in parts for tree in _measured(part) for node in ast.walk(tree)}
    names = [part for part in parts if isinstance(part, ast.Name) and id(part) not in measured]
    subscripts = [part for part in parts if isinstance(part, ast.Subscript)]
    updated = _names(parts[0].target) if isinstance(parts[0], ast.AugAssign) else set()
    return Statement(
        site,
        reads={name.id for name in names if isinstance(name.ctx, ast.Load)} | updated,
        binds={name.id for name in names if isinstance(name.ctx, ast.Store)},
        attributes={part.attr for part in parts if isinstance(part, ast.Attribute) and id(part) not in measured},
        stores_into=_names(*(part.value for part in subscripts if isinstance(part.ctx, ast.Store))),
        indexes_by=_names(*(part.slice for part in subscripts)),
        slides=any(isinstance(part, ast.Slice) and _names(part.lower) & _names(part.upper) for part in parts),
        is_loop=is_loop,
    )
