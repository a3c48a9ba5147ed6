"""What an edit is proposed from: a finding, and the code around it."""

import ast
import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.syntax import File, Splice
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation, Script, Site

_GRADIENT_CALLS = ("gradient", "gradients", "jacobian", "batch_jacobian")


class Edit(NamedTuple):
    title: str  # It follows "Tried to".
    splices: list[Splice]
    alters: Alters = Alters.GRADIENT
    catch: str = ""


class Context:
    def __init__(self, finding: Diagnosed, script: Script, seen: Observation | None) -> None:
        self.finding, self.script, self.seen = finding, script, seen
        self.call_site = seen.site if seen else None
        self.files: dict[str, File] = {}
        for name, source in script.files.items():
            with contextlib.suppress(SyntaxError, ValueError):  # The Python under test may be newer than ours.
                self.files[name] = File(name, source)

    def on(self, site: Site | None) -> list[ast.AST]:
        """The nodes of the statement on this line, without any block under it. Those that start there come first."""
        if site is None or site.file not in self.files:
            return []
        nodes = [node for node in syntax.walk(self.files[site.file].tree) if isinstance(node, ast.expr | ast.stmt)]
        statements = {syntax.statement(node) for node in nodes if node.lineno == site.line}
        own = [node for node in nodes if syntax.statement(node) in statements]
        own.sort(key=lambda node: not node.lineno <= site.line <= (node.end_lineno or 0))
        return [*own]

    @functools.cached_property
    def blamed(self) -> list[ast.AST]:
        return self.on(self.finding.site)

    @property
    def statement(self) -> ast.stmt | None:
        """The blamed one. Of `with tape: loss = f()` it is the inner."""
        return max(map(syntax.statement, self.blamed), key=lambda node: node.col_offset, default=None)

    @functools.cached_property
    def feeding(self) -> list[ast.AST]:
        """The blamed line, and all that it is computed from."""
        return flow.feeding(node for node in self.blamed if isinstance(node, ast.expr))

    @functools.cached_property
    def nearby(self) -> list[ast.AST]:
        """Then also the finding's other lines and the gradient call, with what they are computed from."""
        sites = [*self.finding.related, self.call_site]
        others = (node for site in sites for node in self.on(site) if isinstance(node, ast.expr))
        return list(dict.fromkeys([*self.feeding, *flow.feeding(others)]))

    @functools.cached_property
    def everywhere(self) -> list[ast.AST]:
        """Nearest first."""
        return list(dict.fromkeys([*self.nearby, *(n for file in self.files.values() for n in syntax.walk(file.tree))]))

    @functools.cached_property
    def gradient_call(self) -> ast.Call | None:
        found = syntax.calls(self.on(self.call_site), *_GRADIENT_CALLS)
        return next((call for call in found if self._argument(call, 1)), None)

    @property
    def target(self) -> ast.expr | None:
        return self._argument(self.gradient_call, 0)

    @property
    def sources(self) -> ast.expr | None:
        return self._argument(self.gradient_call, 1)

    @staticmethod
    def _argument(call: ast.Call | None, position: int) -> ast.expr | None:
        names = (("target", "ys"), ("sources", "source", "xs"))[position]
        return syntax.argument(call, position, *names) if call else None

    @functools.cached_property
    def tape(self) -> "Tape | None":
        """The last one above the gradient call that has the name which the call uses."""
        call = self.gradient_call
        name = call and syntax.receiver(call)
        if not call or not name:
            return None
        blocks = (node for node in syntax.walk(syntax.file_of(call).tree) if isinstance(node, ast.With))
        tapes = [
            Tape(block, item.context_expr, syntax.text(name))
            for block in blocks
            for item in block.items
            if block.lineno <= call.lineno
            and item.optional_vars
            and syntax.text(item.optional_vars) == syntax.text(name)
        ]
        return tapes[-1] if tapes else None


class Tape(NamedTuple):
    block: ast.With
    made_by: ast.expr
    name: str


# The findings that an edit is for, each as `symptom` or `symptom:cause`, and the function that proposes it.
Edits = list[tuple[list[str], Callable[[Context], Iterable[Edit]]]]
