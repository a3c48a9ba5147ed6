"""Each case gets its symptom, cause, line and right value, and no healthy script gets a fault.

A study holds only the scripts of the tests that were selected, so `pytest -k c19` is quick.
"""

import functools
import json
from collections import defaultdict

import numpy as np
import pytest

from tests.support import CASES, MINIMAL, NO_CONTROL, check, write_scenario

pytestmark = pytest.mark.slow

EXPECTED = {
    f"{folder.name}/{case['file'].removesuffix('.py')}": case
    for folder in sorted(path.parent for path in CASES.glob("*/expected.json"))
    for case in json.loads((folder / "expected.json").read_text())
}
FIXED = [
    f"{name.partition('/')[0]}/{case['fixed'].removesuffix('.py')}"
    for name, case in EXPECTED.items()
    if case.get("fixed")
]
FAULTY = [name for name, case in EXPECTED.items() if case["symptoms"]]
UNCHECKED = [name for name, case in EXPECTED.items() if "unchecked" in case]
HEALTHY = [name for name in [*EXPECTED, *FIXED] if name not in FAULTY + UNCHECKED]
LARGE = ("models/resnet", "models/transformer", "models/wgan_gp")
ONCE = "repeats: 1\ncold_control: off\n"
CONFIGS = {
    "default": None,
    "default_in_forks": NO_CONTROL,
    "modes": MINIMAL.replace("seed: none", "seed: 0").replace("as_written", "[as_written, eager, xla]") + ONCE,
    "as_written": MINIMAL.replace("seed: none", "seed: 0") + ONCE,
    "repeated": MINIMAL.replace("seed: none", "seed: 0").replace("as_written", "[as_written, xla]") + NO_CONTROL,
}


def marked(names):
    return [pytest.param(name, marks=[pytest.mark.large] * name.startswith(LARGE)) for name in names]


def config_of(name):
    """The public reports get what users get. The time that CI has allows that for no more."""
    if EXPECTED.get(name, {}).get("cause") == "hash_order":
        return "default"
    if name in ("models/vae", "models/wgan_gp") or (name.startswith("reported/") and name in EXPECTED):
        return "default_in_forks"
    if name.startswith("reported/"):
        return "modes"
    symptoms = EXPECTED.get(name, {}).get("symptoms")
    if "run_to_run" in (symptoms or ()) or "thread" in name:
        return "repeated"
    return "modes" if name.startswith("own/") and symptoms in ([], ["mismatch"]) else "as_written"


@pytest.fixture(scope="module")
def study(request, tmp_path_factory):
    selected = defaultdict(set)
    for item in request.session.items:
        if item.module is request.module:
            name = item.callspec.params["name"]
            selected[config_of(name)].add(name)

    @functools.cache
    def under(config):
        place = tmp_path_factory.mktemp(config)
        scripts = {name.partition("/")[2]: (CASES / f"{name}.py").read_bytes() for name in sorted(selected[config])}
        write_scenario(place / "s", scripts)
        return check(place, "s", config=CONFIGS[config])

    return lambda name: under(config_of(name))


@pytest.fixture
def results(study, name):
    return study(name)


@pytest.fixture
def variant(name):
    return name.partition("/")[2]


@pytest.mark.parametrize("name", marked(FAULTY))
def test_one_fault_at_its_line(results, variant, name):
    case = EXPECTED[name]
    notes = [f for f in results.findings(variant) if case.get("note_ok") and f["symptom"] in case["symptoms"]]
    (finding,) = results.findings(variant, severity="fault") or notes
    assert finding["symptom"] in case["symptoms"] and finding["line"] in case["lines"]
    assert finding["cause"] == case["cause"]


@pytest.mark.parametrize("name", marked(HEALTHY))
def test_no_false_alarm(results, variant):
    assert (results.faults(variant), results.script(variant)["reason"]) == ([], None)


@pytest.mark.parametrize("name", UNCHECKED)
def test_what_cannot_be_checked_is_no_all_clear(results, variant, name):
    assert (results.faults(variant), results.script(variant)["status"]) == ([], "partly_checked")
    assert EXPECTED[name]["unchecked"] in results.script(variant)["reason"]


@pytest.mark.parametrize("name", ["own/thread_pool_of_gradients"])
def test_threads_are_staged_each_with_their_own_ops(results, variant):
    assert results.findings(variant, symptom="run_to_run") == []
    assert all(results.gradients(variant, mode="xla"))


@pytest.mark.parametrize(
    ("name", "blame"),
    [
        ("reported/c01", "script"),
        ("reported/c16", "tensorflow"),
        ("reported/c19", "script"),
        ("reported/c39", "script"),
    ],
)
def test_the_oracle_gives_the_right_value(results, variant, name, blame):
    (finding,) = results.findings(variant, symptom="wrong_gradient")
    (given,) = finding["facts"]["right_value"].values()
    np.testing.assert_allclose(np.ravel(given), np.ravel(EXPECTED[name]["right_value"]), atol=2e-4)
    assert finding["facts"]["blame"] == blame


@pytest.mark.parametrize("name", [f"reported/c{n:02}_fixed" for n in (1, 2, 5, 16, 19, 30, 35, 39, 42)])
def test_the_fixed_twin_has_the_right_value(results, variant, name):
    right = EXPECTED[name.removesuffix("_fixed")]["right_value"]
    np.testing.assert_allclose(np.concatenate(results.gradients(variant)[-1]), np.ravel(right), atol=2e-4)


@pytest.mark.parametrize(
    ("name", "cures"),
    [("reported/c26", {"with determinism on", "with one thread"}), ("reported/c30", {"without tf.function"})],
)
def test_cures_are_tried(results, variant, cures):
    (finding,) = results.findings(variant, severity="fault")
    assert {cure["setting"] for cure in finding["cures"] if cure["worked"]} == cures


@pytest.mark.parametrize("name", ["reported/c04"])
def test_an_op_in_a_layer_names_the_layer(results, variant):
    (finding,) = results.findings(variant, symptom="zero_gradient")
    assert (finding["op"], finding["layer"]) == ("Softmax", "dense_1")


@pytest.mark.parametrize(
    ("name", "op"), [("reported/c16", "Xdivy"), ("reported/c26", "CropAndResizeGradImage"), ("reported/c05", "RealDiv")]
)
def test_reproducers_are_short_and_standalone(results, variant, op):
    (finding,) = results.findings(variant, severity="fault")
    script = results.folder / finding["reproducer"]
    lines = script.read_text().splitlines()
    assert len(lines) < 30 and f"tf.raw_ops.{op}(" in script.read_text()
    assert [line for line in lines if "import" in line] == ["import numpy as np", "import tensorflow as tf"]
    report = script.with_name("bug-report.md")
    if finding["cause"] == "masked_branch":  # The script's fault, not TensorFlow's.
        assert not report.exists()
    else:
        parts = script.read_text(), "## Expected", "## Actual", results.runs.tf_version[0]
        assert all(part in report.read_text() for part in parts)
