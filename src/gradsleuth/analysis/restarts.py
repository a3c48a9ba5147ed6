"""Optimizers that are replaced again and again, while their weights train on."""

from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Remedy
from gradsleuth.records.trajectory import Optimizer


def find(trajectory: Trajectory) -> Iterator[Suspicion]:
    chains: dict[object, list[Optimizer]] = {}
    for optimizer in trajectory.optimizers:
        if optimizer.stateful and optimizer.updates:
            chains.setdefault((optimizer.site, frozenset(optimizer.updated)), []).append(optimizer)
    for chain in chains.values():
        first, handovers = chain[0], sum(map(_takes_over, chain, chain[1:]))
        weights = trajectory.named(first.updated)
        step = next((step for step in trajectory.steps if not step.norms.keys().isdisjoint(weights)), None)
        # A search or a cross-validation hands over nothing, or only now and then.
        if not step or handovers < max(2, len(chain) - 2):
            continue
        longest = max(optimizer.updates for optimizer in chain)
        lasted = "one update" if longest == 1 else f"at most {longest} updates"
        if any(other.seen.after_leaving and other.seen.key == step.seen.key for other in trajectory.steps):
            lasted = f"a loop that was left at {longest} updates"
        detail = f"This line made {len(chain)} optimizers for the same weights. Each lost its state after {lasted}."
        # Where each optimizer has a phase of its own, keeping the first shows only in the later ones.
        step = [
            other for other in trajectory.steps if (other.seen.key, other.seen.step) == (step.seen.key, step.seen.step)
        ][-1]
        cause = "every_step" if longest == 1 else "in_a_loop"
        evidence = Evidence("optimizer_reset", cause, detail, step.id, site=first.site)
        evidence.sources, evidence.related = [weight.name for weight in weights], list(filter(None, [step.seen.site]))
        evidence.meant = handovers < thresholds.AGAIN_AND_AGAIN  # A few stages, each with its own rate.
        remedy = Remedy("keep_optimizer", weights=first.updated)
        yield Suspicion(evidence, f"{first.name} is created again and again for the same weights", [remedy])


def _takes_over(old: Optimizer, new: Optimizer) -> bool:
    """The new one starts just where the old one left off."""
    return bool(old.left_at) and old.left_at == new.started_from
