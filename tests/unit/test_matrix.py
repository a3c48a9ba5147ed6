import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gradsleuth.config.axes import AXES
from gradsleuth.config.yaml_file import Document
from gradsleuth.scheduling import matrix
from gradsleuth.scheduling.study import Study
from tests.support import SQUARE, write

VALUES = {
    "env": ["current", "tf-2.7"],
    "device": ["cpu", "gpu", "gpu:a100"],
    "seed": ["none", "0", "1"],
    "mode": ["as_written", "eager", "xla"],
    "determinism": ["off", "on"],
    "threads": ["default", "1"],
    "onednn": ["default", "off"],
    "tf32": ["default", "off"],
}
matrices = st.fixed_dictionaries(
    {axis: st.lists(st.sampled_from(v), min_size=1, unique=True) for axis, v in VALUES.items()}
)
crosses = st.lists(st.sampled_from(list(AXES)), unique=True)


@given(matrices, crosses)
def test_expansion(axes, cross):
    settings = matrix.expand(axes, cross)
    assert len({tuple(setting.items()) for setting in settings}) == len(settings)
    assert all(list(setting) == list(AXES) for setting in settings)
    for axis, values in axes.items():
        assert set(values) <= {setting[axis] for setting in settings} <= {*values, AXES[axis].untouched}
    crossed = {tuple(setting[axis] for axis in cross) for setting in settings}
    assert set(itertools.product(*(axes[axis] for axis in cross))) <= crossed
    untouched = {name: axis.untouched for name, axis in AXES.items()}
    assert untouched | {"env": axes["env"][0], "device": axes["device"][0]} in settings


@given(matrices, crosses)
def test_adding_a_seed_keeps_every_setting(axes, cross):
    more = matrix.expand(axes | {"seed": [*axes["seed"], "9"]}, cross)
    assert all(setting in more for setting in matrix.expand(axes, cross))


def test_device_bound_axes_vary_on_their_device():
    settings = matrix.expand(VALUES | {"device": ["cpu", "gpu"]}, [])
    assert {setting["device"] for setting in settings if setting["tf32"] == "off"} == {"gpu"}
    assert {setting["device"] for setting in settings if setting["onednn"] == "off"} == {"cpu"}


def test_large_jobs_are_split_evenly(tmp_path):
    axes = {
        "seed": [str(n) for n in range(100)],
        "device": "cpu",
        "mode": "as_written",
        "determinism": "off",
        "threads": "default",
    }
    script = str(write(tmp_path, {"a.py": SQUARE}) / "a.py")
    runs = Study(Document({"scenarios": script, "matrix": axes, "runs_per_job": "60"})).plan("a").runs
    assert len({run.run_id for run in runs}) == len(runs) == 203
    assert sorted(Counter(run.job for run in runs if not run.cold).values()) == [50, 50, 51, 51]


def test_triage_plans_one_run_in_each_place_and_builds_the_others_under_the_ids_of_a_thorough_study(tmp_path):
    config = {"scenarios": str(write(tmp_path, {"a.py": SQUARE}) / "a.py")}
    thorough, triage = (Study(Document(config | {"thorough": value})).plan("a") for value in ("on", "off"))
    assert [(run.setting["device"], run.cold) for run in triage.runs] == [("cpu", False), ("gpu", False)]
    with_control = Study(Document(config | {"thorough": "off", "cold_control": "on"})).plan("a")
    assert [(run.setting["device"], run.cold) for run in with_control.runs] == [("cpu", True), ("gpu", False)]
    for run in thorough.runs:
        assert triage.run(triage.scripts[0], run.setting, run.repeat).run_id == run.run_id
