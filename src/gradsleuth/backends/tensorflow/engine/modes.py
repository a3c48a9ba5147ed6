"""Why compiled code gives another gradient than eager code."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence, OutlinedOp, PythonValue
from ..compat.graphs import compile_program
from ..step import model
from ..step.model import Node, Step, Value
from ..step.span import Unreplayable, execute, is_literal, is_pure

_OPS_FOR_ROUNDING = 300
_COMPILATIONS = 60


def outline(step: Step, with_backward_pass: bool = False) -> list[OutlinedOp]:
    def constants(node: Node) -> list[PythonValue]:
        given = [value.array() for value in node.inputs if value.node is None and value.in_function]
        return [
            PythonValue(arrays.digest(a), f"{a.item():.6g}" if a.size == 1 else "an array")
            for a in given
            if a is not None
        ]

    nodes = model.ancestors(step.targets + step.gradients if with_backward_pass else step.targets)
    return [OutlinedOp(node.op, node.site, constants(node)) for node in nodes if node.in_function]


class Compiler:
    """Compiles parts of an eager trace, to find the first op that comes out differently.

    It never differentiates: the recorded backward ops are compiled like any others, so that each can be compared.
    """

    def __init__(self, step: Step, mode: str) -> None:
        self._traced = step
        self._mode = mode
        self._since = step.since
        self._budget = _COMPILATIONS

    def _compiled(self, wanted: list[Value]) -> list[Array]:
        self._budget -= 1
        nodes = [node for node in model.ancestors(wanted, since=self._since) if is_pure(node)]
        made = {value for node in nodes for value in node.outputs}
        leaves = [v for v in dict.fromkeys([v for node in nodes for v in node.inputs] + wanted) if v not in made]
        fed = [value for value in leaves if not is_literal(value)]

        def body(*given: Any) -> list[Any]:
            env = {value: tf.constant(value.array()) for value in leaves if is_literal(value)}
            env.update(zip(fed, given))
            for node in nodes:
                env.update(zip(node.outputs, execute(node, [env[value] for value in node.inputs])))
            return [env[value] for value in wanted]

        arguments = [value.tensor for value in fed]
        return compile_program(self._mode, body, arguments)(arguments)[0]

    def first_rounded(self) -> Node | None:
        nodes = [
            n
            for n in model.ancestors(self._traced.gradients, since=self._since)
            if is_pure(n) and n.outputs[0].is_float
        ]
        nodes = nodes[:_OPS_FOR_ROUNDING]
        outputs = self._compiled([node.outputs[0] for node in nodes])
        return next((n for n, out in zip(nodes, outputs) if not np.array_equal(out, n.outputs[0].array())), None)

    def first_changed(self) -> Node | None:
        """Each value is compiled as the only output: another consumer could stop the rewrite that is to blame."""
        found = None
        candidates = self._traced.targets + self._traced.gradients
        while self._budget > 0:
            changed = next((value for value in candidates if self._differs(value)), None)
            if changed is None or changed.node is None:
                break
            found, candidates = changed.node, changed.node.inputs
        if found is None and self._budget <= 0:
            raise Unreplayable("the search", f"ended at its limit of {_COMPILATIONS} compilations")
        return found

    def _differs(self, value: Value) -> bool:
        if self._budget <= 0 or not value.is_float or value.node is None or not is_pure(value.node):
            return False
        eager, compiled = arrays.computable(value.array()), arrays.computable(self._compiled([value])[0])
        if eager.shape != compiled.shape or not np.array_equal(np.isfinite(eager), np.isfinite(compiled)):
            return True
        floor = thresholds.HALF_OP_DIFFERS if value.dtype.size == 2 else thresholds.OP_DIFFERS
        return arrays.norm(np.asarray(eager - compiled)) > floor * arrays.norm(eager)


def compiler_effect(step: Step, mode: str, large: bool) -> Evidence | None:
    compiler = Compiler(step, mode)
    node = compiler.first_changed() if large else compiler.first_rounded()
    if node is None:
        return None
    who = "XLA" if mode == "xla" else "the graph optimiser"
    detail = (
        f"{node.op} is the first op that {who} computes differently from eager execution, "
        "by regrouping or fusing the arithmetic."
    )
    evidence = Evidence("mismatch" if large else "rounding", "compiler", detail, step.id, node.op, node.site)
    evidence.path = model.around(node, model.ancestors(step.gradients, since=node.time))
    evidence.facts = {"mode": mode}
    return evidence
