"""A gradient that is far from its float64 value in the script's own precision."""

from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.diagnosis import inspection, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.evidence import Evidence
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    steps = inspection.inspect(subject).steps()
    # Only first steps: near a minimum the gradient is all rounding, and rightly so.
    first = [(step.value.precision or 0.0, seen) for seen, step in steps if seen.step == steps[0][0].step]
    far, seen = max(first, key=lambda pair: pair[0], default=(0.0, None))
    if seen and far > thresholds.PRECISION_LOSS:
        detail = "The same ops give a gradient that differs by this much when they are run in float64."
        evidence = Evidence("precision_loss", "dtype", detail, site=seen.site, facts={"relative": far})
        yield wording.finding(evidence, f"rounding error changes the gradient {phrases.size(far)}", subject.rows)
