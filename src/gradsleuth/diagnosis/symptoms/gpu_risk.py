"""An op whose GPU kernel is known to be nondeterministic. Predicted from a table, never measured."""

from collections.abc import Iterator
from importlib import resources
from typing import Any

import yaml

from gradsleuth.diagnosis import inspection, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import XLA_ON_A_GPU
from gradsleuth.records.evidence import Evidence
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger
from gradsleuth.scheduling.environments import version_of

_KERNELS = yaml.load(resources.files("gradsleuth.diagnosis").joinpath("gpu_kernels.yaml").read_text(), yaml.BaseLoader)


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    inspected = inspection.inspect(subject)
    row, ops = inspected.tracer.row, [op for _, step in inspected.steps() for op in step.ops]
    compiled = "xla" in row.effective["mode"] or XLA_ON_A_GPU in row.run.noticed
    for kernel in (one for one in _KERNELS if one.get("xla") in ("too", "only" if compiled else None)):
        used = [op for op in ops if op.op in kernel["ops"] and not (op.training and "inference_only" in kernel)]
        cured = "cured_from" in kernel and version_of(row.tf_version) >= version_of(kernel["cured_from"])
        if not used or (cured and row.effective["determinism"] in ("on", "cudnn" if "cudnn" in kernel else "on")):
            continue
        detail = (
            f"The GPU kernel for {kernel['what']} is known to be nondeterministic, "
            f"and a step runs it {phrases.count(used[0].count, 'time')}."
        )
        if compiled and "xla" not in row.effective["mode"]:
            detail += " On a GPU, Keras compiles this step with XLA."
        evidence = Evidence(
            "gpu_risk", "kernel", detail, op=used[0].op, site=used[0].site, facts={"count": used[0].count}
        )
        if used[0].simulated is not None:
            evidence.detail += (
                " Simulated on the CPU by summing the batch in shuffled orders, "
                f"it varies {phrases.size(used[0].simulated)}."
            )
            evidence.facts["simulated_relative"] = used[0].simulated
        advice = _advice(kernel, version_of(row.tf_version), cured)
        message = f"{used[0].op} is predicted to vary between runs on a GPU"
        yield wording.finding(evidence, message, subject.rows, basis="predicted", **advice)


def has_no_deterministic_kernel(op: str | None) -> bool:
    return any(op in kernel["ops"] and "cured_from" not in kernel and "xla" not in kernel for kernel in _KERNELS)


def _advice(kernel: dict[str, Any], version: tuple[int, ...], cured: bool) -> dict[str, str]:
    if "cured_from" not in kernel:
        return {}
    if not cured:
        return {
            "advice": (
                f"This version has no cure. The determinism switch covers it from TensorFlow {kernel['cured_from']}."
            )
        }
    switch = (
        "Call `tf.config.experimental.enable_op_determinism()`" if version >= (2, 8) else "Set TF_DETERMINISTIC_OPS=1"
    )
    if "cudnn" in kernel:
        return {
            "advice": f"{switch}, or set TF_CUDNN_DETERMINISTIC=1."
            if version >= (2, 1)
            else "Set TF_CUDNN_DETERMINISTIC=1."
        }
    return {"advice": f"{switch}. TF_CUDNN_DETERMINISTIC does not cover it."}
