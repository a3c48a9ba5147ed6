"""Plain words for the names of axes, values and symptoms. Configs and flags keep the names."""

_AXES = {
    "env": "environment",
    "mode": "execution mode",
    "determinism": "op determinism",
    "onednn": "oneDNN",
    "tf32": "TF32",
}
_VALUES = {
    ("mode", "as_written"): "as in the script",
    ("mode", "graph"): "tf.function",
    ("mode", "xla"): "XLA",
    ("mode", "session"): "v1 session",
    ("seed", "none"): "as in the script",
    ("seed", "integers"): "any integer",
    ("device", "cpu"): "CPU",
    ("device", "gpu"): "GPU",
    ("determinism", "cudnn"): "cuDNN only",
}
_SYMPTOMS = {
    "none_gradient": "a gradient that is None",
    "backward_error": "an error in the backward pass",
    "weights_reset": "weights that are initialised again",
    "non_finite": "NaN or Inf",
    "wrong_gradient": "a wrong gradient",
    "zero_gradient": "a gradient of zero",
    "mismatch": "a gradient that depends on a setting",
    "run_to_run": "a gradient that differs between identical runs",
    "differs_from_reference": "a difference from the variant it should match",
    "broadcast": "a loss that broadcasts",
    "gpu_risk": "an op that may vary on a GPU",
    "rounding": "a setting that changes the rounding",
}


def axis(name: str) -> str:
    return _AXES.get(name, name)


def value(name: str, given: str) -> str:
    return _VALUES.get((name, given), given)


def symptom(name: str) -> str:
    return _SYMPTOMS.get(name, name.replace("_", " "))
