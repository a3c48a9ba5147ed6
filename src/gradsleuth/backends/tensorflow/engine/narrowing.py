"""Narrows a disagreement between autodiff and differences down to one op.

With tangents `t` from differences and cotangents `c` from autodiff, an op is right when
`<c, t>` is the same over its outputs and over its inputs. These residuals sum to the whole error.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .... import thresholds
from ....records.arrays import Array
from ....records.evidence import Evidence
from .. import traits
from ..compat.tensors import to_numpy
from ..step import model
from ..step.model import Node, Value
from .oracle import EPSILON, Oracle, listed
from .replay import inner

_TRIED = 200
DIRECTIONS = 3
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)


@dataclass
class Suspect:
    node: Node
    residual: float
    cotangents: list[Any]
    results: list[Any]


def _terms(cotangents: list[Any], tangents: list[Array | None]) -> Array:
    pairs = [(to_numpy(c), t) for c, t in zip(cotangents, tangents) if c is not None and t is not None]
    return np.concatenate([inner(c, t).ravel() for c, t in pairs if c.shape == t.shape] or [np.zeros(0)])


def _length(terms: Array) -> float:
    return float(np.linalg.norm(terms))


class Narrowing:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._replay = oracle.replay
        self._step = oracle.slope.step
        self._tangents = self._measure_tangents()
        self.rounding = 0.0  # How much of an error rounding explains, summed over the ops by `suspects`.

    def _measure_tangents(self) -> dict[Value, Array]:
        replay, direction = self._replay, self._oracle.direction
        ahead, behind = replay.forward(direction, self._step), replay.forward(direction, -self._step)
        tangents = {}
        for value in list(ahead):
            first, second = ahead.pop(value), behind.pop(value)
            if value.is_float and first is not second and first.shape == second.shape:
                change = (to_numpy(first) - to_numpy(second)) / (2 * self._step)
                tangents[value] = np.nan_to_num(change, posinf=0.0, neginf=0.0)
        return tangents

    def _own_tangent(self, value: Value) -> Array | None:
        """Without the part that comes from the value being a source itself."""
        source = self._replay.span.entries.get(value)
        tangent = self._tangents.get(value)
        return tangent if source is None or tangent is None else tangent - self._oracle.direction[source]

    def suspects(self, however_small: bool = False) -> list[Suspect]:
        """With `however_small`, also those whose error is lost in the slope of the whole step."""
        found = []
        floor = 0.0 if however_small else self._oracle.tolerance * self._oracle.scale

        def visit(node: Node, cotangents: list[Any], results: list[Any]) -> None:
            if node in self._replay.span.surrogates:
                return
            out = _terms(cotangents, [self._own_tangent(value) for value in node.outputs])
            into = _terms(results, [self._tangents.get(value) for value in node.inputs])
            residual = float(out.sum() - into.sum())
            values = [to_numpy(self._replay.known(v)) if v.is_float else None for v in node.outputs]
            levels = np.nan_to_num(_terms(cotangents, values), posinf=0.0, neginf=0.0)
            rounding = thresholds.OP_ULPS * EPSILON * _length(levels) / self._step
            self.rounding += rounding + min(abs(residual), self._coarse_rounding(node, levels))
            exact = max(thresholds.SUSPECT_RESIDUAL, self._oracle.tolerance)
            share = thresholds.COARSE_SUSPECT_RESIDUAL if node in self._replay.coarse else exact
            if abs(residual) > max(share * max(_length(out), _length(into)), rounding, floor):
                found.append(Suspect(node, residual, cotangents, results))

        self._replay.backward(self._oracle.upstreams, visit=visit)
        return found

    def _coarse_rounding(self, node: Node, levels: Array) -> float:
        """Of a float32 slope. It need not average out: one rounded mean shifts all that a normalisation puts out."""
        if node not in self._replay.coarse:
            return 0.0
        bases, tangents = zip(*((self._replay.known(value), self._tangents.get(value)) for value in node.inputs))
        step = self._replay.coarse_scale(list(bases), list(tangents))
        most = thresholds.COARSE_ULPS * _SINGLE_EPSILON * float(np.abs(levels).sum()) / step if step else 0.0
        return min(most, thresholds.MOST_COARSE_ROUNDING * self._oracle.scale)

    def is_wrong_by_itself(self, suspect: Suspect) -> bool:
        """Whether the op is smooth here, and its gradient still differs from its slope."""
        node, replay = suspect.node, self._replay
        region = [node]
        if node.op in (traits.CUSTOM, "IdentityN") and node.custom and not node.custom.call_forward:
            inside = set(model.ancestors(node.inputs, since=node.custom.start))
            region = [part for part in replay.span.nodes if part in inside or part is node]
        made = {value for part in region for value in part.outputs}
        inputs = [
            v for v in dict.fromkeys(v for part in region for v in part.inputs) if v not in made and v in self._tangents
        ]
        claimed = float(_terms(suspect.results, [self._tangents.get(value) for value in node.inputs]).sum())
        coarse = node in replay.coarse
        unit = replay.coarse_scale([replay.known(v) for v in inputs], [self._tangents[v] for v in inputs], 1.0)
        if not unit:
            return False
        errors: list[float] = []
        for size in (thresholds.COARSE_STEP, thresholds.COARSE_STEP / 3) if coarse else thresholds.STEPS[:4]:
            step = unit * size
            right, left = (
                _terms(suspect.cotangents, self._changes(region, inputs, sign * step)) / (sign * step)
                for sign in (1, -1)
            )
            if right.shape != left.shape:
                return False
            error = float((right + left).sum() / 2) - claimed
            # Beside large entries a small one moves far, so its curvature shows until the step is smaller.
            smooth = _length(right - left) < (thresholds.COARSE_OP_SMOOTH if coarse else thresholds.OP_SMOOTH) * abs(
                error
            )
            errors = [*errors, error] if smooth else []
            if errors[1:]:
                break
        else:
            return False
        settled = abs(errors[0] - errors[1]) < thresholds.OP_SETTLED * abs(errors[1])
        return settled and abs(errors[1]) > thresholds.EXPLAINS * abs(suspect.residual)

    def _changes(self, region: list[Node], inputs: list[Value], step: float) -> list[Array | None]:
        replay = self._replay
        env = {value: replay.known(value) + step * self._tangents[value] for value in inputs}
        for node in region:
            given = [env[value] if value in env else replay.known(value) for value in node.inputs]
            alone = len(region) == 1 and node in replay.coarse
            env.update(
                zip(node.outputs, replay.run_coarse(node, given) if alone else replay.run(node, given, shifted=True))
            )
        return [to_numpy(env[v]) - to_numpy(replay.known(v)) if v.is_float else None for v in region[-1].outputs]


def examine(oracle: Oracle, random: np.random.RandomState) -> tuple[str, tuple[Evidence, Suspect] | None]:
    """The oracle's result, and the op to blame. Along an unlucky direction an op's errors nearly cancel."""
    for attempt in range(DIRECTIONS):
        verdict = oracle.verdict()
        if verdict == "agrees":
            return verdict, None
        narrowing = Narrowing(oracle)
        found = _explain(oracle, narrowing, smooth=verdict == "disagrees")
        if found or verdict == "kink":
            return "disagrees" if found else verdict, found
        # At a converged loss the gradient is a tiny remainder of large terms, even in float64.
        # The first direction alone does not show that, as a real error is that small along about one in a hundred.
        if attempt and abs(oracle.slope.central - oracle.autodiff) <= narrowing.rounding:
            return "agrees", None
        oracle.turn(random)
    return verdict, None


def _explain(oracle: Oracle, narrowing: Narrowing, smooth: bool) -> tuple[Evidence, Suspect] | None:
    """Where the target has a kink, only an op that is wrong by itself counts."""
    suspects = sorted(narrowing.suspects(), key=lambda suspect: -abs(suspect.residual))
    culprit = next((suspect for suspect in suspects[:_TRIED] if narrowing.is_wrong_by_itself(suspect)), None)
    singular = culprit is None
    if singular and smooth:
        exact = [suspect for suspect in suspects if suspect.node not in oracle.replay.coarse]
        error = abs(oracle.slope.central - oracle.autodiff)
        culprit = min(
            (s for s in exact if abs(s.residual) > thresholds.NOTABLE_SHARE * error),
            key=lambda s: s.node.time,
            default=None,
        )
    return (_evidence(oracle, culprit, singular, smooth), culprit) if culprit else None


def has_improper_labels(node: Node) -> bool:
    if node.op not in traits.NEED_NORMALISED_LABELS:
        return False
    return not np.allclose(np.sum(node.inputs[1].array(), axis=-1, dtype=np.float64), 1, atol=thresholds.LABEL_SUM)


def _evidence(oracle: Oracle, culprit: Suspect, singular: bool, smooth: bool) -> Evidence:
    node = culprit.node.origin if culprit.node.forward and not culprit.node.custom else culprit.node
    site, related = node.site, []
    if node.custom and node.custom.recomputes and node.custom.random:
        cause, blame, op = "recomputed_draws", "script", "recompute_grad"
        detail = "The backward pass runs this function again, and it then draws other random numbers."
    elif node.custom:
        users = node.custom.defined_at is not None
        cause, blame, op = "custom_gradient", "script" if users else "library", node.custom.name
        detail = f"The custom gradient of {op} disagrees with finite differences of its forward pass."
        steps = (
            model.ancestors([v for v in node.backward.results if v], since=node.backward.start) if node.backward else []
        )
        written = [part.site for part in steps if part.site and users and part.site != node.site]
        related = [place for place in dict.fromkeys([node.custom.defined_at, node.site, *written]) if place]
        site = written[-1] if written else node.custom.defined_at or node.site
    elif node.op in traits.RUN_NUMPY:
        cause, blame, op = "numpy", "script", node.op
        detail = "tf.numpy_function runs NumPy code, which has no gradient. Its share of the gradient is lost."
    elif has_improper_labels(node):
        cause, blame, op = "improper_labels", "script", node.op
        detail = f"{op} requires labels that sum to 1 in each row, and its gradient is wrong for others."
    elif singular:
        cause, blame, op = "singular_point", "script", node.op
        detail = (
            f"The target is smooth here, but {op} is not, "
            "and TensorFlow's choice of gradient for it loses part of the derivative."
        )
    else:
        cause, blame, op = "op_gradient", "tensorflow", culprit.node.op
        silent = all(result is None for result in culprit.results)
        detail = (
            f"TensorFlow has no gradient for {op}, although its output does change."
            if silent
            else f"TensorFlow's gradient of {op} disagrees with finite differences at these inputs."
        )
    if node is not culprit.node:
        detail += f" It is part of the first derivative of {node.op}, so only higher ones are wrong."
    evidence = Evidence("wrong_gradient", cause, detail, oracle.span.step.id, op, site, related=related)
    differences = oracle.slope.central if smooth else oracle.autodiff + culprit.residual
    evidence.facts = {"blame": blame, "autodiff": oracle.autodiff, "differences": differences}
    right = oracle.right_value() if smooth else None
    if right:
        evidence.facts.update(right_value=right, given_value={s.name: listed(g) for s, g in oracle.gradients.items()})
    upstream = {value for part in model.ancestors(culprit.node.outputs) for value in part.inputs}
    evidence.sources = list(
        dict.fromkeys(
            source.name for value, source in oracle.span.entries.items() if value in upstream and source.gradient
        )
    )
    evidence.path = model.around(node, oracle.span.nodes)
    return evidence
