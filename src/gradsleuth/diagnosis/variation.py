"""Names the cause of the first difference between two traces of one setting."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable

from gradsleuth.backends.tensorflow import traits
from gradsleuth.config.sources import depends_on_hashes
from gradsleuth.diagnosis import name_flow
from gradsleuth.diagnosis.divergence import DifferingTensor, first_difference
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Site
from gradsleuth.records.evidence import Draw, Evidence, Link, Tensor, Trace
from gradsleuth.results.rows import Group


def cause(subject: Subject, group: Group, first: Trace, other: Trace | None, seeding_helps: bool) -> Evidence:
    """`other` is a trace that differs from `first`, if any did."""
    divergence = first_difference(first, other) if other else None
    if divergence is None:
        return first.race or next(iter(first.pipeline), None) or _without_divergence(subject, group, first)
    evidence = _inside_tensorflow(divergence, first)
    if evidence is None:
        draws_matter = seeding_helps or group.first.setting["seed"] != "none"
        evidence = _from_outside(subject, group, divergence, _differing(first, divergence), draws_matter)
    evidence.path = evidence.path or _from_the_blamed(evidence, divergence.path())
    return evidence


def _from_the_blamed(evidence: Evidence, path: list[Link]) -> list[Link]:
    """Starts the path at the blamed op or line, which may come before the first tensor that differs."""
    first = next(index for index, link in enumerate(path) if link.blamed)
    if evidence.site == path[first].site and evidence.op in (None, path[first].op):
        return path
    shown = [dataclasses.replace(link, blamed=False) for link in path[first:]]
    return [Link(evidence.op or "Python", evidence.site, blamed=True), *shown]


def _found(why: str, detail: str, at: Tensor | None = None) -> Evidence:
    return Evidence("run_to_run", why, detail, op=at.op if at else None, site=at.site if at else None)


def _without_divergence(subject: Subject, group: Group, trace: Trace) -> Evidence:
    drawn = next((tensor for tensor in trace.tensors if tensor.random == "seeded" and tensor.in_function), None)
    if drawn and "xla" in group.first.effective["mode"]:
        return _found("unseeded", f"Eager runs all agree, but XLA ignores the seed of {drawn.op}.", drawn)
    if group.varies_only_when_cold:
        return _hash_order(subject, None)
    return _found("unknown", "The traced runs did not differ, so the first difference is unknown.")


def _inside_tensorflow(divergence: DifferingTensor, first: Trace) -> Evidence | None:
    unseeded = _behind(divergence, lambda tensor: tensor.random == "unseeded")
    if unseeded:
        evidence = _found("unseeded", f"{unseeded.op} has no seed, and TensorFlow's global seed is not set.", unseeded)
        evidence.facts = {"generator": "TensorFlow"}
        return evidence
    kernel = None if divergence.from_outside else divergence.tensor
    if kernel and first.race:
        return first.race
    kernel = kernel or _behind(divergence, lambda tensor: tensor.op in traits.SPARSE_UPDATES)
    if kernel:
        return _found("kernel", f"{kernel.op} got the same inputs in two runs, and gave different results.", kernel)
    return next(iter(first.pipeline), None) if divergence.from_pipeline else None


def _from_outside(
    subject: Subject, group: Group, divergence: DifferingTensor, differing: list[Draw], draws_matter: bool
) -> Evidence:
    """Unless draws are known to matter, only one that can reach the tensor's line is blamed."""
    tensor = divergence.tensor
    draws = [draw for draw in differing if draw.generator]
    seed = next((draw for draw in draws if draw.sets_seed), None)
    draw = seed or _first_feeding(subject, tensor.site, draws) or (draws[0] if draws and draws_matter else None)
    if draw and draw.sets_seed:
        evidence = _found("python_value", f"The seed that {draw.generator} gets here changes between runs.")
        evidence.site = draw.site
    elif group.varies_only_when_cold:
        evidence = _hash_order(subject, tensor.site)
    elif draw:
        evidence = _found("unseeded", f"This draws from {draw.generator}, which nothing seeds.")
        evidence.site, evidence.facts = draw.site, {"generator": draw.generator}
    elif divergence.from_python or tensor.random:
        evidence = _found("python_value", "A value that Python hands to TensorFlow here differs between runs.", tensor)
        origin = _first_feeding(subject, tensor.site, differing)
        if origin:
            evidence.detail = "This line is the first to give another value in each run, and it reaches the gradient."
            evidence.site, evidence.op = origin.site, None
    else:
        why = "input_pipeline" if divergence.from_pipeline else "unknown"
        evidence = _found(why, f"{tensor.op} is the first op whose output differs.", tensor)
    evidence.related = [tensor.site] if tensor.site and tensor.site != evidence.site else []
    return evidence


def _behind(divergence: DifferingTensor, is_wanted: Callable[[Tensor], bool]) -> Tensor | None:
    """The differing op itself, or one behind it that shows no value, such as a write or an initialiser."""
    tensors = divergence.trace.tensors
    pending, seen = [divergence.tensor], set()
    while pending:
        tensor = pending.pop()
        if is_wanted(tensor):
            return tensor
        hidden = [index for index in tensor.inputs if not tensors[index].digest and index not in seen]
        seen.update(hidden)
        pending += [tensors[index] for index in hidden]
    return None


def _differing(baseline: Trace, divergence: DifferingTensor) -> list[Draw]:
    """What Python drew or assigned before the tensor was made, where the two runs have different values."""
    theirs: dict[tuple[str, Site | None], deque[str]] = defaultdict(deque)
    for draw in baseline.draws:
        theirs[draw.generator, draw.site].append(draw.digest)
    earlier = [draw for draw in divergence.trace.draws if draw.site and draw.time < divergence.tensor.known_at]
    return [d for d in earlier if theirs[d.generator, d.site] and theirs[d.generator, d.site].popleft() != d.digest]


def _first_feeding(subject: Subject, site: Site | None, draws: list[Draw]) -> Draw | None:
    if site is None:
        return None
    feeding = name_flow.lines_feeding(subject.script.files.get(site.file, ""), site.line)
    near = (d for d in draws if d.site and d.site.file == site.file and name_flow.spans(feeding, d.site))
    return next(near, None)


def _hash_order(subject: Subject, site: Site | None) -> Evidence:
    detail = (
        "Processes with one hash seed agree and others do not, so the order of a set, or `hash` of a string, "
        "reaches the gradient."
    )
    feeding = name_flow.lines_feeding(subject.script.files.get(site.file, ""), site.line) if site else {}
    lines = [line for line, statement in feeding.items() if any(map(depends_on_hashes, name_flow.own_parts(statement)))]
    origin = Site(site.file, min(lines)) if site and lines else None
    return Evidence("run_to_run", "hash_order", detail, site=origin or site)
