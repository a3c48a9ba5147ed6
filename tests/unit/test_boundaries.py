"""The rules of the probe that the import linter cannot express."""

import ast
import re
import sys

import pytest

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis.diagnose import MODULES
from tests.support import ROOT

PACKAGE = ROOT / "src" / "gradsleuth"
FILES = sorted(path for part in ("backends", "records", "runner") for path in (PACKAGE / part).rglob("*.py"))


def imported(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 7))
    plain = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level}


def test_the_probe_needs_only_numpy_and_tensorflow():
    packages = {name.partition(".")[0] for path in FILES for name in imported(path)}
    assert packages - sys.stdlib_module_names == {"numpy", "tensorflow"}
    assert "pickle" not in packages


def test_private_tensorflow_stays_in_hooks_compat_and_v1():
    private = {path.parent.name for path in FILES if re.search(r"tensorflow\.python|keras\.src", path.read_text())}
    assert private == {"hooks", "compat", "v1"}


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_each_symptom_has_a_module_advice_and_docs(symptom):
    assert symptom in (*MODULES, "rounding") and "default" in SYMPTOMS[symptom].advice
    docs = (ROOT / "docs" / "symptoms.md").read_text()
    assert f"## `{symptom}`" in docs
    assert all(f"`{cause}`" in docs for cause in SYMPTOMS[symptom].advice.keys() - {"default"})
