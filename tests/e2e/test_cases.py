"""Each case gets its symptom, cause, line and right value from the default check, and no healthy script gets a fault.

A study holds only the scripts of the tests that were selected, so `pytest -k c19` is quick.
"""

import functools
import json
from collections import defaultdict

import numpy as np
import pytest

from benchmarks import twins
from tests.support import CASES, MINIMAL, NO_CONTROL, check, write_scenario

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
LARGE = ("models/resnet", "models/vae", "models/transformer", "models/wgan_gp", "models/lstm_planted")
# All get the default check. A cold control costs each script an import, so only those that need it have one.
CONFIGS = {"cold": None, "reported": "cold_control: off\n", "once": MINIMAL + NO_CONTROL + "repeats: 1\n"}
SPAWNS = "coverage/spawned_worker"  # The one exception, because each of its runs imports TensorFlow again.


def group_of(name):
    """The cases of a group are the variants of one scenario, so they share the imports of TensorFlow."""
    if name == SPAWNS:
        return "once"
    return "cold" if EXPECTED.get(name, {}).get("cause") == "hash_order" else name.partition("/")[0]


def pytest_generate_tests(metafunc):
    """Each test names its cases in a `cases` mark. A group stays on one worker, and the groups spread over all."""
    (mark,) = metafunc.definition.iter_markers("cases")
    arguments, rows = mark.args
    parameters = []
    for row in rows:
        values = row if isinstance(row, tuple) else (row,)
        marks = [pytest.mark.xdist_group(f"cases_{group_of(values[0])}")]
        case = EXPECTED.get(values[0], {})
        if values[0].startswith(LARGE) or case.get("large"):
            marks.append(pytest.mark.large)
        if "missed" in case:
            marks.append(pytest.mark.xfail(reason=case["missed"], strict=True))
        parameters.append(pytest.param(*values, marks=marks))
    metafunc.parametrize(arguments, parameters)


@pytest.fixture(scope="module")
def study(request, tmp_path_factory):
    selected = defaultdict(set)
    for item in request.session.items:
        if item.module is request.module:
            name = item.callspec.params["name"]
            selected[group_of(name)].add(name)

    @functools.cache
    def of_group(group):
        place = tmp_path_factory.mktemp(group)
        scripts = {name.partition("/")[2]: (CASES / f"{name}.py").read_bytes() for name in sorted(selected[group])}
        write_scenario(place / "s", scripts)
        return check(place, "s", config=CONFIGS.get(group, NO_CONTROL))

    return lambda name: of_group(group_of(name))


@pytest.fixture
def results(study, name):
    return study(name)


@pytest.fixture
def variant(name):
    return name.partition("/")[2]


@pytest.mark.cases("name", FAULTY)
def test_one_fault_at_its_line(results, variant, name):
    case = EXPECTED[name]
    notes = [f for f in results.findings(variant) if case.get("note_ok") and f["symptom"] in case["symptoms"]]
    (finding,) = results.findings(variant, severity="fault") or notes
    assert finding["symptom"] in case["symptoms"] and finding["line"] in case["lines"]
    assert finding["cause"] == case["cause"]


WITH_A_TWIN = [name for name in FAULTY if name.startswith("reported/")]
NO_EDIT_FITS = ("reported/c01", "reported/c08")  # Their twins use another algorithm, and other inputs.
ANOTHER_CURE = ("reported/c03",)  # Its twin rescales the targets.


@pytest.fixture(scope="module")
def plain_python():
    with twins.PlainPython() as python:
        yield python


@pytest.mark.cases("name", WITH_A_TWIN)
def test_a_patched_script_prints_what_its_fixed_twin_does(results, variant, name, plain_python, tmp_path):
    (finding,) = results.findings(variant, severity="fault")
    if name in NO_EDIT_FITS:
        assert finding["patch"] is None and finding["why_no_patch"]
        return
    twins.apply(results.folder, finding, results.folder.parent, tmp_path / "copy")
    patched, twin = map(
        plain_python.printed_by, (tmp_path / "copy" / "s" / f"{variant}.py", CASES / f"{name}_fixed.py")
    )
    assert twins.likeness(patched, twin) == ("sound" if name in ANOTHER_CURE else "equal"), (patched, twin)


@pytest.mark.cases("name", HEALTHY)
def test_no_false_alarm(results, variant):
    assert (results.faults(variant), results.script(variant)["reason"]) == ([], None)


@pytest.mark.cases("name", UNCHECKED)
def test_what_cannot_be_checked_is_no_all_clear(results, variant, name):
    assert (results.faults(variant), results.script(variant)["status"]) == ([], "partly_checked")
    assert EXPECTED[name]["unchecked"] in results.script(variant)["reason"]


@pytest.mark.cases("name", ["own/thread_pool_of_gradients"])
def test_threads_are_staged_each_with_their_own_ops(results, variant):
    assert results.findings(variant, symptom="run_to_run") == []
    assert all(results.gradients(variant, mode="xla"))


@pytest.mark.cases(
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


@pytest.mark.cases("name", [f"reported/c{n:02}_fixed" for n in (1, 2, 5, 16, 19, 30, 35, 39, 42)])
def test_the_fixed_twin_has_the_right_value(results, variant, name):
    right = EXPECTED[name.removesuffix("_fixed")]["right_value"]
    np.testing.assert_allclose(np.concatenate(results.gradients(variant)[-1]), np.ravel(right), atol=2e-4)


@pytest.mark.cases(
    ("name", "cures"),
    [("reported/c26", {"with determinism on", "with one thread"}), ("reported/c30", {"without tf.function"})],
)
def test_cures_are_tried(results, variant, cures):
    (finding,) = results.findings(variant, severity="fault")
    assert {cure["setting"] for cure in finding["cures"] if cure["worked"]} == cures


@pytest.mark.cases("name", ["reported/c22"])
def test_set_order_shows_through_the_cold_runs(results, variant):
    assert len(set(results.rows(variant, seed="0", mode="as_written", threads="default", start="fork").digest)) == 1
    (finding,) = results.findings(variant, severity="fault")
    assert (finding["cause"], [cure["worked"] for cure in finding["cures"]]) == ("hash_order", [True])


@pytest.mark.cases("name", ["learning/decay_per_step"])
def test_the_page_plots_the_loss_under_each_substitution(results, variant):
    (finding,) = results.findings(variant, severity="fault")
    labels = [curve["label"] for curve in finding["curves"]]
    assert labels[:2] == ["the script, unchanged", "with plain Adam"] and finding["curves"][-1]["cures"]
    page = (results.folder / "report.html").read_text()
    assert "Which change makes the model learn?" in page and all(f">{label}</text>" in page for label in labels)
    assert [loop["verdict"] for loop in results.script(variant)["learning"]] == ["flat"]


@pytest.mark.cases("name", ["reported/c04"])
def test_an_op_in_a_layer_names_the_layer(results, variant):
    (finding,) = results.findings(variant, symptom="zero_gradient")
    assert (finding["op"], finding["layer"]) == ("Softmax", "dense_1")


@pytest.mark.cases(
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
