"""The record that is made of a run of the matrix, and stored."""

from __future__ import annotations

import re
from pathlib import Path

from ...records import (
    Gap,
    LeftOut,
    LoopLeft,
    Measured,
    Noticed,
    Observation,
    Placement,
    PlannedRun,
    Reset,
    Run,
    Script,
    Setting,
    Watched,
    store,
    to_json,
)
from ...records.trajectory import Inventory, Update
from .. import gpu_inventory, machine
from ..reads import read_log, reuse
from .journal import BLOBS, Exit

_NOISE = re.compile(
    r"^(?:WARNING: All log messages before absl|To enable (?:the following instructions|them in other)"
    r"|.*(?:port\.cc|cpu_feature_guard\.cc|cudart_stub\.cc|call to cuInit)"
    r"|=== Source Location Trace: ===\s*\n.*cuda_status\.cc.*\n).*\n",
    re.MULTILINE,
)


def cannot_apply(setting: Setting) -> str | None:
    if setting["device"] != "cpu":
        return "oneDNN applies only on the CPU" if setting["onednn"] != "default" else None
    if setting["tf32"] != "default":
        return "TF32 applies only on a GPU"
    return "the cuDNN flag applies only on a GPU" if setting["determinism"] == "cudnn" else None


class Keeper:
    """Stores the runs of one process."""

    def __init__(self, scenario: Path, device: str, probe_digest: str) -> None:
        self._scenario = scenario
        self._writer = store.ShardWriter(scenario / "shards", "runs")
        self._provenance = {**_job_provenance(device), "probe_digest": probe_digest}
        self._impossible_modes: dict[tuple[str, str], str] = {}  # By variant and mode: no seed or flag would help.
        self._without_gpu: dict[str, str] = {}  # By variant. A run learns that only at its first gradient.

    def skip_if_futile(self, planned: PlannedRun, script: Script) -> Run | None:
        """Stores a run of the matrix as skipped if its setting, or an earlier run, shows that it cannot take place."""
        if planned.variant in self._without_gpu:
            return self.skip(planned, script, self._without_gpu[planned.variant], gpu_unusable=True)
        reason = cannot_apply(planned.setting) or self._impossible_modes.get((planned.variant, planned.setting["mode"]))
        return self.skip(planned, script, reason, gpu_unusable=False) if reason else None

    def keep(self, planned: PlannedRun, script: Script, result: Exit) -> Run:
        run = _record_of(planned, result, self._provenance_of(script))
        if (result.folder / BLOBS).exists():
            run.blobs = self._writer.add_blobs(result.folder / BLOBS)
        run.reads = reuse.store_reads(self._scenario, script.revision, read_log.collect(result.folder))
        self._writer.add_record(to_json(run))
        if result.ending.whole_mode:
            self._impossible_modes[planned.variant, planned.setting["mode"]] = run.reason
        if run.gpu_unusable:
            self._without_gpu[planned.variant] = run.reason
        return run

    def skip(self, planned: PlannedRun, script: Script, reason: str, gpu_unusable: bool) -> Run:
        run = Run(planned.key, "skipped", reason, provenance=self._provenance_of(script), gpu_unusable=gpu_unusable)
        self._writer.add_record(to_json(run))
        return run

    def _provenance_of(self, script: Script) -> dict[str, str]:
        return {**self._provenance, "script_digest": script.digest}


def _record_of(planned: PlannedRun, result: Exit, provenance: dict[str, str]) -> Run:
    journal, ending = result.journal, result.ending
    measured, placement = journal.last(Measured) or Measured({}, {}), journal.last(Placement)
    for observation in journal.all(Observation):
        observation.device = observation.device or (placement.device if placement else "")
    run = Run(
        planned.key,
        ending.outcome,
        ending.reason,
        observations=journal.all(Observation),
        resets=journal.all(Reset),
        effective=measured.effective,
        provenance={**provenance, **ending.provenance, **measured.provenance},
        left_out=list(dict.fromkeys(entry.what for entry in journal.all(LeftOut))),
        gaps=list(dict.fromkeys(journal.all(Gap))),
        seconds=round(result.seconds, 4),
        cpu_seconds=round(result.cpu_seconds, 4),
        stopped=ending.stopped,
        gpu_unusable=ending.gpu_unusable,
        killed=ending.killed,
        time_limit=ending.time_limit,
        loops_left=list(dict.fromkeys(entry.site for entry in journal.all(LoopLeft))),
        noticed=sorted(entry.what for entry in journal.all(Noticed)),
        watched=journal.last(Watched),
        updates=journal.all(Update),
        inventory=journal.last(Inventory),
    )
    if run.outcome not in ("ok", "skipped") or (planned.repeat == 0 and planned.setting["seed"] == "none"):
        run.output = without_log_noise(result.output)
    if result.output_cut:
        run.left_out.append("part of the output, past `max_log_bytes`")
    return run


def without_log_noise(output: str) -> str:
    """Drop what TensorFlow logs on every start, whatever the script does."""
    return _NOISE.sub("", output)


def _job_provenance(device: str) -> dict[str, str]:
    provenance = machine.describe()
    if device != "cpu":
        for card in gpu_inventory.visible()[:1]:
            provenance.update(gpu_model=card.model, driver=gpu_inventory.driver_version())
    return provenance
