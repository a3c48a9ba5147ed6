"""How much each term of a loss weighs in an update that is made of several parts."""

import math
from collections import Counter
from dataclasses import dataclass, field

from gradsleuth import thresholds
from gradsleuth.records import Site
from gradsleuth.records.evidence import PENALTY, LossTerm, LossTerms, Scaling

TermKey = tuple[str, int]  # Its op, and how many terms with that op come before it.


@dataclass(eq=False)
class WeighedTerm:
    """One term of the loss, as each part of an update has it."""

    parts: list[LossTerm] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # Of one entry in the update, for each of those.

    @property
    def path(self) -> list[Scaling]:
        return self.parts[0].path

    @property
    def masses(self) -> list[float]:
        return [part.mass for part in self.parts]

    @property
    def total(self) -> float:
        """One for a plain mean over all entries of the batch."""
        return sum(weight * mass for weight, mass in zip(self.weights, self.masses, strict=True))

    @property
    def value(self) -> float:
        """What it adds to the loss, without signs."""
        return sum(weight * part.magnitude for weight, part in zip(self.weights, self.parts, strict=True))

    @property
    def rows(self) -> int:
        return sum(part.shape[0] if part.shape else 1 for part in self.parts)

    @property
    def is_penalty(self) -> bool:
        """It does not depend on the batch."""
        return not self.parts[0].of_data and len({part.digest for part in self.parts}) == 1

    @property
    def averaging(self) -> Scaling | None:
        """The op that divides it by the size of its own part of the batch."""
        term = self.parts[0]
        counts = [*term.shape[:1], math.prod(term.shape), term.mass]
        over_all = (one for one in self.path if one.op == "Mean" and one.factor < 1)
        by_count = (one for one in self.path if any(count > 1 and is_near(one.factor * count, 1) for count in counts))
        return next(by_count, None) or next(over_all, None)

    @property
    def is_one_mean(self) -> bool:
        """Over the entries or over the examples of all parts together."""
        return is_near(self.total, 1) or is_near(min(self.weights) * self.rows, 1)

    @property
    def is_a_sum_of_means(self) -> bool:
        """Each part is averaged by itself, and nothing scales that mean."""
        if self.averaging is None:
            return False
        start = self.path.index(self.averaging)
        inner = (math.prod(scaling.factor for scaling in part.path[start:]) for part in self.parts)
        return all(map(is_near, self.weights, inner)) and self.rows > len(self.parts)

    def scalings_by(self, factor: float) -> list[Scaling]:
        return [one for one in self.path if one.op != "Mean" and is_near(one.factor, factor)]

    @property
    def unevenness(self) -> float:
        """How many times one part's entries outweigh another's, where their sizes alone are the reason. Otherwise 1."""
        pairs = [(weight, mass) for weight, mass in zip(self.weights, self.masses, strict=True) if weight and mass]
        single_examples = all(len(part.shape) > 1 and part.shape[0] == 1 for part in self.parts)
        if len(pairs) < 2 or single_examples:
            return 1.0
        for power in (1, -1):
            products = [weight * mass**power for weight, mass in pairs]
            if is_near(min(products), max(products)):
                return max(mass for _, mass in pairs) / min(mass for _, mass in pairs)
        return 1.0


def is_near(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=thresholds.SAME_WEIGHT)


def weigh(parts: list[LossTerms], shares: list[float]) -> dict[TermKey, WeighedTerm]:
    found: dict[TermKey, WeighedTerm] = {}
    for part, share in zip(parts, shares, strict=True):
        seen: Counter[str] = Counter()
        for term in part.terms:
            weighed = found.setdefault((term.op, seen[term.op]), WeighedTerm())
            weighed.parts.append(term)
            weighed.weights.append(abs(share) * math.prod(scaling.factor for scaling in term.path))
            seen[term.op] += 1
    return {key: weighed for key, weighed in found.items() if weighed.total}


def factor(split: WeighedTerm, whole: WeighedTerm) -> float:
    """How many times the term weighs what it would in `whole`, on the same batch."""
    totals = split.total / whole.total
    if split.is_penalty or split.parts[0].op == PENALTY:
        return totals
    if math.prod(split.parts[0].shape) == 1 == math.prod(whole.parts[0].shape) and not whole.averaging:
        return split.value / whole.value if split.value and whole.value else 1.0  # It may be a sum or a mean inside.
    entries = (sum(split.weights) / len(split.weights)) / (sum(whole.weights) / len(whole.weights))
    if split.rows == whole.rows:  # The two differ only where the examples are other ones, with other masks.
        return min(totals, entries, key=lambda ratio: abs(math.log(ratio)))
    return totals if whole.averaging else entries


def blame(wrong: WeighedTerm, right: list[WeighedTerm], too_large: bool) -> tuple[str, Site | None]:
    """The op at which the term is scaled wrongly, or would have to be scaled. Ops that right terms pass are not it."""
    cleared = {scaling.node for term in right for scaling in term.path}
    own = [scaling for scaling in wrong.path if scaling.node not in cleared and scaling.node]
    scaled = [scaling for scaling in own if scaling.factor != 1]
    if too_large and wrong.is_penalty:
        chosen = own[:1]
    elif too_large and wrong.averaging:
        chosen = [wrong.averaging]
    else:
        chosen = scaled or own
    return (chosen[0].op, chosen[0].site) if chosen else (wrong.parts[0].op, wrong.parts[0].site)


def times(ratio: float) -> str:
    return f"{ratio:.1f}" if is_near(ratio, round(ratio)) else f"{ratio:.3g}"


def which_is(ratio: float, replicas: int, micro_batches: int) -> str:
    """Such as `, which is the number of replicas`."""
    counts = {
        "the number of replicas": replicas,
        "the number of micro-batches": micro_batches,
        "the number of replicas times that of micro-batches": replicas * micro_batches,
        "the number of replicas, squared": replicas**2,
    }
    for name, count in counts.items():
        if count > 1 and (is_near(ratio, count) or is_near(ratio, 1 / count)):
            return f", which is {'' if ratio > 1 else 'one over '}{name}"
    return ""
