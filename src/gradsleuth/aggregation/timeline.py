"""Which TensorFlow versions show each fault."""

import itertools

from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.results.findings import VersionResult
from gradsleuth.results.rows import Row
from gradsleuth.scheduling.environments import version_of
from gradsleuth.scheduling.study import Place


def build(
    rows: list[Row], by_place: dict[Place, Diagnosis], silenced: set[str]
) -> tuple[list[VersionResult], list[str]]:
    """The versions, oldest first, and what changes between neighbours that were both tested."""
    envs = list(dict.fromkeys(row.setting["env"] for row in rows))
    if len(envs) < 2:
        return [], []
    versions = []
    for env in envs:
        here = [row for row in rows if row.setting["env"] == env]
        found = (f for place, diagnosis in by_place.items() if place.env == env for f in diagnosis.findings)
        faults = [f for f in found if f.severity == "fault" and f.symptom not in silenced]
        versions.append(
            VersionResult(
                env=env,
                tf_version=next((row.tf_version for row in here if row.tf_version), ""),
                tested=any(row.usable for row in here),
                faults={
                    f.symptom: f"gradients {f.facts['values']} after each reset" if "values" in f.facts else ""
                    for f in reversed(faults)
                },
                error=next((row.run.reason for row in here if row.run.outcome not in ("ok", "skipped", "refused")), ""),
            )
        )
    versions.sort(key=lambda version: version_of(version.tf_version or version.env))
    tested = [version for version in versions if version.tested]
    return versions, [change for old, new in itertools.pairwise(tested) for change in _changes(old, new)]


def _changes(old: VersionResult, new: VersionResult) -> list[str]:
    between = f"between {old.tf_version} and {new.tf_version}"
    changes = [f"{symptom} appears {between}" for symptom in new.faults if symptom not in old.faults]
    changes += [f"{symptom} goes away {between}" for symptom in old.faults if symptom not in new.faults]
    return changes + [
        f"{symptom} changes from '{old.faults[symptom]}' to '{detail}' {between}"
        for symptom, detail in new.faults.items()
        if old.faults.get(symptom, detail) != detail
    ]
