"""Patches: what a trial rejects, and that `patch -p1` applies them to files as users keep them."""

import json
import subprocess
import sys

import pytest

from gradsleuth.diagnosis import job, triage
from gradsleuth.diagnosis.lab import Lab
from gradsleuth.diagnosis.patches.candidate import Alters, Candidate
from gradsleuth.diagnosis.patches.trial import Rejected, Trial
from gradsleuth.runner import stamps
from gradsleuth.scheduling import receipts
from tests.support import MINIMAL, check, write, write_scenario

ONCE = MINIMAL + "repeats: 1\ncold_control: off\n"
ROOT_OF_ZERO = "import tensorflow as tf\n\n\ndef length(w):\n    return tf.sqrt(tf.reduce_sum(w * w))  # é\n"
TRAIN = """
import tensorflow as tf
from parts.norms import length

API_KEY = "sk-live-0123456789abcdefghijklmn"
w = tf.Variable([0.0, 0.0])
with tf.GradientTape() as tape:
    loss = tf.function(length)(w) + tf.reduce_sum(w)
print(tape.gradient(loss, w).numpy())
"""
UNWATCHED = [
    "%matplotlib inline\nimport tensorflow as tf\nx = tf.constant(3.0)",
    "with tf.GradientTape() as t:\n    y = x * x\nt.gradient(y, x)",
]
BESIDE_A_SECRET = """
import tensorflow as tf
x = tf.constant(3.0)
password = "correct-horse-battery"
with tf.GradientTape() as tape:
    y = x * x
slope = tape.gradient(y, x).numpy()
open("weights.txt", "w").write(str(slope))  # Only the patched script gets here.
"""
LOST_TERM = """
import tensorflow as tf


def penalty_of(w):
    return tf.reduce_sum(w * w)


w = tf.Variable([1.0, -2.0])
for _ in range(6):
    penalty = penalty_of(w)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((w - 1) ** 2) + penalty
    w.assign_sub(0.1 * tape.gradient(loss, w))
"""
MASKED_ROW = """
import tensorflow as tf
w = tf.Variable([[0.5, -1.0], [-0.3, 0.8]])
allowed = [[False, False], [True, False]]
with tf.GradientTape() as tape:
    scores = tf.where(allowed, w, float("-inf"))
    shares = tf.nn.softmax(scores)
    loss = tf.reduce_sum((shares * w){rows})
tape.gradient(loss, w)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Unconfined, so that nothing but our own care keeps a patched script and its results out of the real files."""
    folder = tmp_path_factory.mktemp("project")
    cells = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(True)} for cell in UNWATCHED
    ]
    files = {
        "my lab/train.py": TRAIN,
        "my lab/parts/norms.py": b"\xef\xbb\xbf" + ROOT_OF_ZERO.rstrip().replace("\n", "\r\n").encode(),
        "my lab/book.ipynb": json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1),
        "my lab/secret.py": BESIDE_A_SECRET,
        "my lab/weights.txt": "Days of training.",
        "out/patches/mine.patch": "The user's own.",
    }
    scripts = {"lost": LOST_TERM, "masked": MASKED_ROW.format(rows="[1:]"), "nan_loss": MASKED_ROW.format(rows="")}
    others = {"module": "train.py", "book": "book.ipynb", "secret": "secret.py"}
    write_scenario(write(folder, files) / "my lab", scripts)
    variants = {name: {"script": file} for name, file in ({name: f"{name}.py" for name in scripts} | others).items()}
    write(folder, {"my lab/scenario.yaml": json.dumps({"format": 1, "variants": variants})})
    before = {file: file.read_bytes() for file in (folder / "my lab").rglob("*") if file.is_file()}
    results = check(folder, "my lab", "--unconfined", config=ONCE)
    assert {file: file.read_bytes() for file in (folder / "my lab").rglob("*") if file.is_file()} == before
    return folder, results


def applied(project, variant, name):
    """The bytes of that file after the finding's own command. The patch is then taken back."""
    folder, results = project
    (finding,) = results.findings(variant, severity="fault")
    subprocess.run(finding["fix"]["command"], shell=True, cwd=folder, check=True)
    patched = (folder / "my lab" / name).read_bytes()
    subprocess.run(finding["fix"]["command"].replace("-p1", "-R -p1"), shell=True, cwd=folder, check=True)
    return patched


def test_a_module_keeps_its_encoding_line_endings_and_comments(project):
    guarded = ROOT_OF_ZERO.replace("tf.reduce_sum(w * w)", "tf.maximum(tf.reduce_sum(w * w), 1e-12)")
    assert (
        applied(project, "module", "parts/norms.py")
        == b"\xef\xbb\xbf" + guarded.rstrip().replace("\n", "\r\n").encode()
    )


def test_a_notebook_is_patched_in_its_cell(project):
    cells = ["".join(cell["source"]) for cell in json.loads(applied(project, "book", "book.ipynb"))["cells"]]
    assert cells == [UNWATCHED[0], UNWATCHED[1].replace("    y =", "    t.watch(x)\n    y =")]
    assert "book.ipynb, cell 2" in project[1].findings("book", severity="fault")[0]["fix"]["diff"]


def test_a_secret_beside_the_edit_stays_out_of_the_patch(project):
    assert b"tape.watch(x)" in applied(project, "secret", "secret.py")
    stored = b"".join(file.read_bytes() for file in project[1].folder.rglob("*") if file.is_file())
    assert b"correct-horse" not in stored and b"sk-live-0123" not in stored


def test_the_call_that_must_move_is_blamed_and_moved(project):
    assert project[1].faults("lost") == [("wrong_gradient", "lost_term", 10)]
    assert b"as tape:\n        penalty = penalty_of(w)\n" in applied(project, "lost", "lost.py")
    fix = project[1].findings("lost", severity="fault")[0]["fix"]
    assert fix["loss_after"] < fix["loss_before"]


def test_the_fault_is_printed_before_its_patch(project):
    output = project[1].process.stdout
    assert output.index("first fault") < output.index("patch -p1 < out/patches/")


def test_a_second_check_redoes_nothing_and_spares_the_users_patches(project):
    folder, results = project
    runs = results.stored_runs()
    results.folder.joinpath(results.findings("lost", severity="fault")[0]["patch"]).unlink()
    again = check(folder, "my lab", "--unconfined", config=ONCE)
    assert (again.scripts, again.stored_runs()) == (results.scripts, runs)
    assert len(list(again.folder.glob("patches/*.patch"))) == 7 and (again.folder / "patches" / "mine.patch").exists()


@pytest.fixture(scope="module")
def trial(project):
    """Tries an edit of ours in place of a proposed one."""
    stored = project[1].stored("lost")
    (place,) = stored.places
    diagnoses = job.BY_VARIANT.validate_json(receipts.diagnosis_file(stored.folder, place.slug).read_bytes())

    def of(variant, old, new):
        (script,) = (one for one in stored.plan.scripts if one.variant == variant)
        (finding,) = (one for one in diagnoses[variant].findings if one.severity == "fault")
        assert old in script.files[script.entry]
        candidate = Candidate("", {script.entry: script.files[script.entry].replace(old, new)}, Alters.GRADIENT)
        return Trial(finding, diagnoses[variant], triage.subject_of(script, place, lab), lab).of(candidate)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("CUDA_VISIBLE_DEVICES", "TF_FORCE_GPU_ALLOW_GROWTH"):
            patch.setenv(name, "")  # The lab sets them, and this restores them.
        patch.setenv(stamps.DIGESTS, "{}")
        with Lab(stored, place, sys.executable, 1, project[0] / "diagnosis.json") as lab:
            yield of


CLAMP = ("softmax(scores)", "softmax(tf.maximum(scores, 1e-7))")


@pytest.mark.parametrize(
    ("variant", "edit", "reason"),
    [
        ("masked", CLAMP, "at the same weights it changed the loss"),
        ("nan_loss", CLAMP, "changed values on line 6 that were finite"),
        ("lost", (" + penalty", ""), "at the same weights it changed the loss"),
        ("lost", ("w.assign_sub(", "("), "fewer weights that move"),
        ("lost", ("range(6)", "range(1)"), "fewer steps"),
        ("lost", ("= penalty_of(w)", "= penalty_of(w)  # gradsleuth: ignore[wrong_gradient]"), "the finding stayed"),
        ("lost", ("= penalty_of(w)", "= penalty_of(v)"), "did not finish .NameError"),
        ("masked", ("tape.gradient(loss, w)", "pass"), "no gradient could be observed"),
    ],
)
def test_an_edit_that_only_hides_the_fault_is_rejected(trial, variant, edit, reason):
    with pytest.raises(Rejected, match=reason):
        trial(variant, *edit)


@pytest.mark.parametrize("variant", ["masked", "nan_loss"])
def test_a_finite_mask_holds_where_the_clamp_does_not(project, variant):
    (finding,) = project[1].findings(variant, severity="fault")
    assert "+    scores = tf.where(allowed, w, -1e9)" in finding["fix"]["diff"]
    assert "maximum" not in finding["advice"]


def test_only_looks_for_one_symptom_in_fewer_runs(tmp_path):
    write_scenario(
        tmp_path / "s", {"faulty": BESIDE_A_SECRET, "fixed": BESIDE_A_SECRET.replace("constant", "Variable")}
    )
    results = check(tmp_path, "s", "--only", "none_gradient", config=None)
    assert results.faults("faulty") == [("none_gradient", "unwatched", 4)] and not results.faults("fixed")
    assert results.script("fixed")["status"] == "partly_checked"
    assert {"wrong_gradient", "run_to_run"} <= {gap["what"] for gap in results.script("fixed")["unchecked"]}
    assert len(results.rows("fixed")) <= 2 and not results.findings("faulty")[0]["patch"]
