"""Finds activations, in the several ways that a script can spell one."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradsleuth.diagnosis.patches import syntax
from gradsleuth.diagnosis.patches.syntax import Splice, argument, called, replace, text

_AS_LAYERS = {"Softmax": "softmax", "ReLU": "relu"}


class Activation(NamedTuple):
    """`call` is the layer that is given it, or else the call that applies it."""

    name: str
    call: ast.Call
    given: ast.expr | None

    def removed(self) -> Splice:
        if self.given and called(self.call) != "Activation":
            is_last = self.given is self.call.args[-1] if self.given in self.call.args else True
            return syntax.remove_argument(self.call, self.given) if is_last else replace(self.given, "None")
        return (
            self.swapped("linear") if self.given or not self.call.args else replace(self.call, text(self.call.args[0]))
        )

    def swapped(self, name: str) -> Splice:
        function = self.given or self.call.func
        if syntax.string(function):
            return syntax.requote(function, name)
        if called(self.call) in _AS_LAYERS:
            return replace(self.call, f'{text(function).removesuffix(called(self.call))}Activation("{name}")')
        if self.given:
            return replace(function, f'"{name}"')
        return replace(self.call, f"{syntax.file_of(function).tf}.nn.{name}({text(self.call.args[0])})")


def among(nodes: Iterable[ast.AST], *names: str) -> Iterator[Activation]:
    for call in syntax.calls(nodes):
        given = argument(call, {"Dense": 1, "Activation": 0}.get(called(call)), "activation")
        name = (syntax.string(given) or text(given).rpartition(".")[2]) if given else ""
        if name in names:
            yield Activation(name, call, given)
        elif _AS_LAYERS.get(called(call)) in names:
            yield Activation(_AS_LAYERS[called(call)], call, None)
        elif called(call) in names and call.args:
            yield Activation(called(call), call, None)


def last_first(found: Iterable[Activation]) -> list[Activation]:
    """A model's last activation is most often the last in the text."""
    return sorted(found, key=lambda one: (one.call.lineno, one.call.col_offset), reverse=True)
