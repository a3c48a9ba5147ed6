"""An update that depends on how its batch is split over replicas or micro-batches.

The gradients of one replica and of several cannot be compared as they are: dropout, batch statistics and the size of
the batch may all change with the number of replicas. So this compares the weight that each term of the loss has in the
update, which none of them changes.
"""

import math
from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.analysis import splits, term_weights
from gradsleuth.analysis.splits import Split
from gradsleuth.analysis.term_weights import TermKey, WeighedTerm, is_near, times, which_is
from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Site
from gradsleuth.records.evidence import PENALTY, Evidence, LossTerms
from gradsleuth.records.experiments import Examine, Failed, Remedy, WeighTerms
from gradsleuth.results.ledger import Ledger

_ONE_REPLICA = Remedy("one_replica")
Terms = dict[TermKey, WeighedTerm]


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    ledger.not_applicable("no observed update is made of the gradients of several replicas or micro-batches")
    lines = [seen.site for seen in training.row.observations.values() if not seen.built_only]
    if len(set(lines)) == len(lines):
        return
    if isinstance(training.trajectory, Failed):
        ledger.not_checked(f"the updates could not be followed ({training.trajectory.reason})")
        return
    for updates in splits.of(training.trajectory):
        first = updates[0]
        if len(first.parts) < 2 or first.parts[0].seen.thread:
            continue
        ids = [part.id for part in first.parts]
        found = _Update(subject, training, updates, training.trajectory.inventory.all_reduces).judge()
        if isinstance(found, Failed):
            ledger.not_checked(f"the parts of an update could not be weighed ({found.reason})", *ids)
            continue
        ledger.checked(*ids)
        if found:
            yield found


class _Update:
    """The first update of some weights. The later ones only tell what the script does to its gradients."""

    def __init__(self, subject: Subject, training: Training, updates: list[Split], all_reduces: list[Site]) -> None:
        self._all_reduces = all_reduces
        self._subject, self._training, self._updates = subject, training, updates
        self._split = updates[0]
        self._replicas = self._split.replicas

    def judge(self) -> Diagnosed | Failed | None:
        parts = self._terms([part.id for part in self._split.parts])
        if isinstance(parts, Failed):
            return parts
        terms = term_weights.weigh(parts, self._split.shares or [1.0] * len(parts))
        against_one = self._against_one_replica(parts) if self._replicas > 1 else None
        return against_one or self._unequal_parts(terms) or self._micro_batches(terms)

    def _terms(self, ids: list[str], remedy: Remedy | None = None) -> list[LossTerms] | Failed:
        tracer = Tracer(self._subject, self._training.row)
        results = list(tracer.once(Examine(WeighTerms(), ids), remedy=remedy).values())
        return next((result for result in results if isinstance(result, Failed)), results)

    # Replicas.

    def _against_one_replica(self, parts: list[LossTerms]) -> Diagnosed | Failed | None:
        split, share = self._split, splits.usual_share(self._updates)
        terms = term_weights.weigh(parts, [1.0] * len(parts))
        key = split.parts[0].seen.key  # The first replica starts first, and has the key that a single one has.
        alone = self._terms([part.id for part in split.parts if part.seen.key == key], _ONE_REPLICA)
        if isinstance(alone, Failed):
            if all(self._is_shared_out(term, share) for term in terms.values()):
                return None
            return Failed(f"the script does not run on one replica: {alone.reason}")
        whole = term_weights.weigh(alone, [1.0] * len(alone))
        by_loss = {terms[k]: self._factor(terms[k], whole[k]) for k in terms if k in whole}
        if terms and not by_loss:
            return Failed("on one replica the loss has other terms")
        if set(by_loss.values()) <= {1.0} and (share is None or (is_near(share, 1) and split.update.optimizer)):
            return None
        return self._with_the_update(by_loss, share)

    def _is_shared_out(self, term: WeighedTerm, share: float | None) -> bool:
        """It is divided by the number of replicas, or by the size of the global batch."""
        by_replicas = term.scalings_by(1 / self._replicas) or is_near(share or 1.0, 1 / self._replicas)
        return bool(by_replicas or term.scalings_by(1 / term.rows) or term.scalings_by(1 / sum(term.masses)))

    def _factor(self, term: WeighedTerm, whole: WeighedTerm) -> float:
        factor = term_weights.factor(term, whole)
        scalings = [scaling for scaling in term.path if scaling.factor != 1]
        if is_near(factor, 1) and not term.is_penalty and term.rows == whole.rows > self._replicas:
            # The size of one replica's batch is written into the script, so one replica divides by it too.
            by_own_rows = scalings == term.scalings_by(1 / term.parts[0].shape[0]) and len(scalings) == 1
            factor = self._replicas if by_own_rows and term.parts[0].shape[0] != self._replicas else factor
        return self._as_a_power(factor)

    def _as_a_power(self, factor: float) -> float:
        """Of the number of replicas. Any other factor is no slip, but the script's own rule."""
        power = float(self._replicas) ** round(math.log(factor, self._replicas))
        return power if math.isclose(factor, power, rel_tol=thresholds.NEAR_A_POWER) else 1.0

    def _with_the_update(self, by_loss: dict[WeighedTerm, float], share: float | None) -> Diagnosed | Failed | None:
        """The script may scale the gradients or the rate in place of the loss."""
        rerun = self._training.rerun(_ONE_REPLICA)
        if isinstance(rerun, Failed):
            return Failed(f"the script does not run on one replica: {rerun.reason}")
        first_id = self._split.parts[0].id
        alone = next((one for one in splits.of(rerun) if one[0].parts[0].id == first_id), None)
        if alone is None:
            return Failed("on one replica the script makes no such update")
        share_alone = splits.usual_share(alone)
        by_update = self._as_a_power(abs(share / share_alone)) if share and share_alone else 1.0
        factors = {term: factor * by_update for term, factor in by_loss.items()}
        by_rate = _rate(self._updates) / _rate(alone)
        wrong = {term: factor for term, factor in factors.items() if factor != 1 and not is_near(factor * by_rate, 1)}
        if not wrong:
            return None
        certain = [term for term in wrong if not self._has_the_number_written_in(term, wrong[term], share_alone)]
        worst = max(certain or wrong, key=lambda term: (not term.is_penalty, term.value))
        throughout = len(wrong) == len(factors) and len(set(wrong.values())) == 1
        finding = self._of_a_factor(worst, wrong[worst], by_loss, throughout)
        if not certain:
            finding.severity = "note"
            finding.message = f"the update is scaled for {self._replicas} replicas, and would change with their number"
            finding.evidence = f"The factor of {1 / self._replicas:.3g} that it has is the same on one replica."
        elif throughout and not (share and share_alone):
            finding.unconfirmed = "the script changes the gradient in a way that may make up for that"
        return finding

    def _has_the_number_written_in(self, term: WeighedTerm, factor: float, share_alone: float | None) -> bool:
        """Such as `/ 2`, which is right on two replicas and stays on one. Two micro-batches need one of their own."""
        in_the_loss = [one for one in term.scalings_by(1 / self._replicas) if one != term.averaging]
        count = len(in_the_loss) + is_near(share_alone or 1.0, 1 / self._replicas)
        return factor == self._replicas and count > (self._split.micro_batches == self._replicas)

    def _of_a_factor(
        self, term: WeighedTerm, factor: float, by_loss: dict[WeighedTerm, float], throughout: bool
    ) -> Diagnosed:
        right = [other for other in by_loss if by_loss[other] != by_loss[term]]
        op, site = term_weights.blame(term, right, too_large=factor > 1)
        size = f"{times(factor)} times"
        which = which_is(factor, self._replicas, 1)
        message = f"each update is {size} that of one replica{which}"
        if by_loss[term] == 1:
            cause, op, site = "aggregation", "", next(iter(self._all_reduces), self._split.update.record.site)
            detail = "The loss is scaled for its replicas, and then the gradients are summed or divided once more."
        elif factor < 1:
            cause, detail = "divided_twice", "It is divided by the number of replicas more than once."
        elif term.is_penalty:
            cause, detail = "penalty", "Each replica adds all of it, and their gradients are summed."
        else:
            cause, detail = "replica_mean", "Each replica averages its own examples, and their gradients are summed."
        if not throughout:
            what = "a penalty" if term.is_penalty else "a term of the loss"
            message = f"{what} weighs {size} as much as on one replica{which}"
        return self._finding(cause, message, detail, op, site, factor)

    # Parts of any kind.

    def _unequal_parts(self, terms: Terms) -> Diagnosed | None:
        term = max(terms.values(), key=lambda term: term.unevenness, default=None)
        if term is None or term.unevenness < thresholds.UNEQUAL_PARTS:
            return None
        split, seen = self._split, self._split.parts[0].seen
        parts = "micro-batches" if split.micro_batches > 1 else "replicas"
        sizes = ", ".join(f"{mass:g}" for mass in term.masses[:8])
        message = f"entries of the loss weigh up to {times(term.unevenness)} times as much in some {parts} as in others"
        how = "Each is averaged by itself" if term.averaging else "Each is weighted by its size, though it is a sum"
        op, site = term_weights.blame(term, [], too_large=True)
        detail = f"The {parts} have {sizes} entries that count. {how}, so the update is not that of the whole batch."
        finding = self._finding("unequal_parts", message, detail, op, site, term.unevenness)
        if seen.fit and seen.fit.site == seen.site:  # Keras's own step averages so.
            finding.severity = "note"
        elif split.shares is None:
            finding.unconfirmed = "the script changes the gradients in a way that may make up for that"
        return finding

    def _micro_batches(self, terms: Terms) -> Diagnosed | None:
        """No run without them can be made, so this goes by whether a term is divided among the parts at all."""
        split, count = self._split, self._split.micro_batches
        of_data = [term for term in terms.values() if not term.is_penalty and term.parts[0].op != PENALTY]
        if count < 2 or not (of_data and split.shares and split.update.optimizer):
            return None
        which = which_is(count, 1, count)
        is_a_mean = all(term.is_one_mean for term in of_data)
        for term in terms.values():
            if is_a_mean and term.is_penalty and term.parts[0].op == PENALTY and is_near(term.total, count):
                op, site = term_weights.blame(term, of_data, too_large=True)
                message = f"a penalty weighs {times(count)} times as much as on the whole batch{which}"
                detail = "The rest of the loss is a mean over all micro-batches, and each of them adds all of it."
                return self._finding("penalty_per_part", message, detail, op, site, count)
        if not all(term.is_a_sum_of_means for term in of_data):
            return None
        op, site = term_weights.blame(of_data[0], [], too_large=True)
        message = f"the gradient of each update is {times(count)} times that of the whole batch{which}"
        finding = self._finding("sum_of_means", message, "The means of the micro-batches are summed.", op, site, count)
        finding.severity = "note"  # The rate may have been chosen for it.
        return finding

    def _finding(self, cause: str, message: str, detail: str, op: str, site: Site | None, factor: float) -> Diagnosed:
        split = self._split
        evidence = Evidence("replica_scaling", cause, detail, split.parts[0].id, op or None, site)
        evidence.facts = {"factor": factor, "replicas": split.replicas, "micro_batches": split.micro_batches}
        evidence.related = [other for other in [split.update.record.site] if other and other != site]
        return wording.finding(evidence, message, self._subject.own)


def _rate(updates: list[Split]) -> float:
    """The first that is not zero, as in a warm-up."""
    return next((one.update.record.rate for one in updates if one.update.record.rate), 1.0)
