"""Writes a confirmed reproducer, and where the fault is TensorFlow's, a report to paste into an issue."""

import contextlib
import io
from typing import Any

import numpy as np

from gradsleuth.aggregation.details import provenance_of
from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import arrays, secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.scheduling.folder import ResultFolder

SCRIPT, REPORT, WITNESS = "reproducer.py", "bug-report.md", "witness.npz"

_TITLES = {
    "wrong_gradient": "The gradient of {op} is wrong",
    "run_to_run": "{op} gives different outputs for the same inputs",
    "non_finite": "The gradient of {op} is NaN or Inf where the true one is finite",
    "backward_error": "The gradient of {op} raises",
    "mismatch": "The gradient of {op} is wrong when compiled",
}
_SHOWN = {
    "tensorflow": "TensorFlow",
    "python": "Python",
    "numpy": "NumPy",
    "cpu_model": "CPU",
    "gpu_model": "GPU",
    "driver": "Driver",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "flags": "Flags",
}


def remove_earlier(folder: ResultFolder) -> None:
    """Only the files that we write. A folder stays if someone has put anything else in it."""
    for script in [file for name in (SCRIPT, WITNESS) for file in folder.reproducers.glob(f"*--*/{name}")]:
        script.unlink()
        script.with_name(REPORT).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            script.parent.rmdir()


def write(folder: ResultFolder, verdict: Verdict) -> None:
    for finding in verdict.findings:
        if finding.witness_values:
            file, stream = folder.reproducers / finding.id / WITNESS, io.BytesIO()
            values: dict[str, Any] = dict(zip(finding.sources, arrays.decode(finding.witness_values), strict=True))
            np.savez(stream, **values)
            write_atomically(file, stream.getvalue())
            finding.witness, finding.witness_values = str(file.relative_to(folder.root)), ""
        if finding.shrunk:
            target = folder.reproducers / finding.id
            write_atomically(target / SCRIPT, secrets.mask(finding.shrunk.code))
            if is_upstream(finding):
                write_atomically(target / REPORT, secrets.mask(_markdown(finding, verdict)))
            finding.reproducer = str((target / SCRIPT).relative_to(folder.root))


def is_upstream(finding: Diagnosed) -> bool:
    """An op that overflows or leaves its domain does what it should."""
    races = (finding.symptom, finding.cause) == ("run_to_run", "kernel")
    return finding.severity == "fault" and (races or finding.facts.get("blame") == "tensorflow")


def _markdown(finding: Diagnosed, verdict: Verdict) -> str:
    shrunk = finding.shrunk
    assert shrunk is not None
    provenance = provenance_of(next(row for row in verdict.rows if row.id in finding.run_ids))
    system = "\n".join(f"- {label}: {provenance[name]}" for name, label in _SHOWN.items() if provenance[name])
    expected, actual = shrunk.expected, shrunk.actual
    if finding.symptom == "run_to_run" and expected.isdigit():  # A race gives another count each time.
        expected, actual = "the same output in every call", "several different outputs; see the count below"
    cures = "".join(f"- {cure.setting}: {cure.result}.\n" for cure in finding.cures if cure.worked)
    return (
        f"# {_TITLES[finding.symptom].format(op=finding.op)}\n\n## System\n\n{system}\n\n"
        f"## Code to reproduce\n\n```python\n{shrunk.code}```\n\n"
        f"## Expected\n\n```\n{expected}\n```\n\n## Actual\n\n```\n{actual}\n```\n\n"
        f"## Output\n\nThe script ends on its assertion:\n\n```\n{shrunk.output}\n```\n"
    ) + (f"\n## Workarounds that were tried\n\n{cures}" if cures else "")
