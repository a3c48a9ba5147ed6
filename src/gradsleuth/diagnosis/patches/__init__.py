"""Looks for an edit of the script that cures a finding.

`edits/` proposes candidates from a finding's evidence and the syntax tree. A candidate is only a guess, so each gets
a `trial`: the edited script runs in the sandbox, and is diagnosed. The user's files are never written to.
"""

import itertools
import traceback

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import silencing
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.diagnosis.patches import edits
from gradsleuth.diagnosis.patches.trial import Rejected, Trial
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import own_failure

_MOST_FINDINGS = 3
_MOST_EDITS = 3  # For each finding.
_NO_EDIT = "None of the known edits fits this code."


def add_to(diagnosis: Diagnosis, subject: Subject, lab: Archive) -> None:
    """Gives each finding that calls for an edit its `fix`, or else `why_no_patch`."""
    plan, script = lab.stored.plan, subject.script
    ignored = plan.ignored_in(script)
    distinct: dict[object, Diagnosed] = {}
    for finding in sorted(diagnosis.findings, key=lambda finding: finding.severity != "fault"):
        if finding.basis == "predicted":
            finding.why_no_patch = "No patch can be tried until a run on a GPU shows the fault."
        elif _calls_for_an_edit(finding, plan.fail_on) and not silencing.is_ignored(finding, script, ignored):
            line = finding.site and (finding.site.file, finding.site.line)
            distinct.setdefault((finding.symptom, finding.cause, line), finding)
    for finding in list(distinct.values())[_MOST_FINDINGS:]:
        finding.why_no_patch = f"Edits are tried for the first {_MOST_FINDINGS} findings only."
    shown: list[dict[str, str]] = []  # One edit may cure a fault and the note on its cause.
    for finding in list(distinct.values())[:_MOST_FINDINGS]:
        if finding.severity == "fault":
            lab.announce(script, finding)
        try:
            _try_edits(finding, Trial(finding, diagnosis, subject, lab), subject)
        except OSError:
            raise
        except Exception as error:  # The finding stands without a patch.
            traceback.print_exc()
            finding.why_no_patch = f"No edit was tried, because {own_failure(error)}."
        if finding.patched_files in shown:
            finding.fix, finding.patched_files = None, {}
        shown += filter(None, [finding.patched_files])


def _calls_for_an_edit(finding: Diagnosed, fail_on: list[str]) -> bool:
    """Of the notes, those that point to one line which is most likely a mistake."""
    if finding.severity == "fault" or silencing.matches(finding, fail_on):
        return True
    return silencing.matches(finding, ["nan_risk", "inference_mode"]) or bool(finding.facts.get("likely_cause"))


def _try_edits(finding: Diagnosed, trial: Trial, subject: Subject) -> None:
    rejections = []
    for candidate in itertools.islice(edits.candidates(finding, subject), _MOST_EDITS):
        try:
            finding.fix, finding.patched_files = trial.of(candidate), candidate.files
            return
        except Rejected as rejection:
            rejections.append(f"Tried to {candidate.title}, but {rejection}.")
    finding.why_no_patch = " ".join(dict.fromkeys(rejections)) or SYMPTOMS[finding.symptom].why_no_patch.get(
        finding.cause, _NO_EDIT
    )
