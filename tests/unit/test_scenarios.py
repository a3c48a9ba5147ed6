import pytest

from gradsleuth.config import scenario, sources
from gradsleuth.config.errors import InputError
from gradsleuth.scheduling.study import slug_of
from tests.support import SQUARE, write

SCENARIO = {"a.py": "", "scenario.yaml": "format: 1\nvariants: {a: null}"}


def load(*paths):
    return scenario.discover([str(path) for path in paths], [], "check")


def test_scripts_with_one_name_stay_apart(tmp_path):
    write(tmp_path, {"a/train.py": SQUARE, "b/train.py": SQUARE, "b/Train.py": SQUARE, "b/other.py": SQUARE})
    names = [
        found.name for found in load(*(tmp_path / n for n in ("a/train.py", "b/train.py", "b/Train.py", "b/other.py")))
    ]
    assert names == ["a/train", "b/train", "Train", "other"]
    assert len({slug_of(name).lower() for name in [*names, "train"]}) == 5


def test_a_script_and_a_notebook_with_one_name_stay_apart(tmp_path):
    write(tmp_path, {"x.py": SQUARE, "x.ipynb": "{}"})
    assert [found.name for found in load(tmp_path / "x.py", tmp_path / "x.ipynb")] == ["x.py", "x.ipynb"]


def test_a_scenario_and_scripts_with_its_name_stay_apart(tmp_path):
    scenarios = {f"{name}/{file}": text for name in ("tf2.15", "x") for file, text in SCENARIO.items()}
    write(tmp_path, scenarios | {"tf2.15.py": "", "x.py": "", "x.py.py": ""})
    for names in (["tf2.15", "tf2.15.py"], ["x", "x.py", "x.py.py"]):
        assert [found.name for found in load(*(tmp_path / name for name in names))] == names


def test_a_name_that_is_not_text_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"caf\\xe9.py' is not UTF-8"):
        load(write(tmp_path, {"caf\udce9.py": ""}) / "caf\udce9.py")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("format: 2\nvariants: {a: a.py}\n", "scenario.yaml:1: format: this version of gradsleuth reads format 1"),
        ("format: 1\n", "variants: this key is required"),
        ("format: 1\nvariants:\n  a:\n    script: b.py\n", "scenario.yaml:4: no script 'b.py'"),
        ("format: 1\nvariants:\n  a:\n    inputs: data.csv\n", "scenario.yaml:4: no input 'data.csv'"),
        (
            "format: 1\nvariants:\n  a:\n    expect:\n      - {presnt: rounding}\n",
            "scenario.yaml:5: variants.a.expect.presnt: unknown key. Did you mean 'present'?",
        ),
    ],
)
def test_scenario_errors(tmp_path, text, expected):
    with pytest.raises(InputError) as error:
        load(write(tmp_path, {"a.py": SQUARE, "scenario.yaml": text}))
    assert expected in str(error.value)


def test_short_forms_in_a_scenario(tmp_path):
    text = (
        "format: 1\nvariants:\n  a:\n    args: [--rate, 0.10, off]\n    expect: {when: {determinism: true}, "
        "absent: run_to_run}\n"
    )
    variant = load(write(tmp_path, {"a.py": SQUARE, "scenario.yaml": text}))[0].file.variants["a"]
    assert (variant.script, variant.args) == ("a.py", ["--rate", "0.10", "off"])
    assert (variant.expect[0].when.given(), variant.expect[0].absent) == ({"determinism": ["on"]}, ["run_to_run"])


def test_imports_are_followed_through_packages(tmp_path):
    files = {
        "net/__init__.py": "",
        "net/layers.py": "from . import base\nimport keras",
        "net/base.py": "x = {1, 2}",
        "unused.py": "",
    }
    found = sources.scan(write(tmp_path, files), "main.py", "import numpy\nfrom net.layers import Block")
    assert set(found.files) == {"main.py", "net/__init__.py", "net/layers.py", "net/base.py"}
    assert found.libraries == {"numpy", "keras"}


def test_a_linked_script_imports_from_beside_its_target(tmp_path):
    write(tmp_path, {"real/main.py": "import helper", "real/helper.py": "import keras", "links/helper.py": "import x"})
    (tmp_path / "links/run.py").symlink_to("../real/main.py")
    found = sources.scan(tmp_path / "links", "run.py", "import helper")
    assert (set(found.files), found.libraries) == ({"run.py", "../real/helper.py"}, {"keras"})
