"""Puts experiment trackers into their own offline or disabled mode, so that a script that uses one needs no network."""

from __future__ import annotations

import os
import re
from types import ModuleType
from typing import Any

from ...backends.tensorflow.hooks.patching import Hooks, Wrapper

_OFFLINE = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_AUTO_LOG_DISABLE": "1",  # For `Experiment()`, which has no offline mode.
    "COMET_START_ONLINE": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NEPTUNE_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}
_REMOTE_STORE = re.compile(r"databricks|(?!file:|sqlite:)[\w+-]+://")


def take_offline(hooks: Hooks) -> None:
    os.environ.update(_OFFLINE)
    hooks.when_imported("mlflow", lambda mlflow: _log_locally(hooks, mlflow))


def _log_locally(hooks: Hooks, mlflow: ModuleType) -> None:
    """MLflow has no offline mode. Without a server's address, it logs to the working folder."""
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        if _REMOTE_STORE.match(os.environ.get(name, "")):
            del os.environ[name]

    @hooks.wrap(mlflow, "set_tracking_uri", "set_registry_uri", required=False)
    def _(original: Wrapper, uri: Any) -> None:
        if not _REMOTE_STORE.match(str(uri)):
            original(uri)
