"""Finds the Python lines at which two programs pick different data. TensorFlow sees only where the data are used."""

import itertools

from gradsleuth.diagnosis import name_flow
from gradsleuth.records import Script, Site
from gradsleuth.records.evidence import Trace

Assigned = dict[Site, set[str]]


def assigned(script: Script, trace: Trace | None) -> Assigned:
    """The digests of what each line that feeds the loss last assigned, the latest line first."""
    loss = trace.tensors[trace.targets[0]].site if trace and trace.targets else None
    if trace is None or loss is None:
        return {}
    feeding = name_flow.lines_feeding(script.files.get(loss.file, ""), loss.line)
    latest: Assigned = {}
    values = (draw for draw in reversed(trace.draws) if not draw.generator)
    for site, group in itertools.groupby(values, lambda draw: draw.site):
        if site and site.file == loss.file and name_flow.spans(feeding, site):
            latest.setdefault(site, {draw.digest for draw in group})
    return latest


def last_to_differ(ours: Assigned, theirs: Assigned) -> Site | None:
    known = set().union(*theirs.values())
    return next((site for site, digests in ours.items() if digests - known), None)
