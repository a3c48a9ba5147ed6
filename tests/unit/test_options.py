"""The config that `check` makes of pyproject.toml, a config file and its flags."""

import pytest

from gradsleuth.cli.options import Options
from gradsleuth.config.errors import InputError
from gradsleuth.config.schema import Config
from tests.support import write


@pytest.fixture
def config_of(tmp_path, monkeypatch):
    def config_of(toml="", yaml=None, folder=".", scripts=("a.py",), **options):
        write(tmp_path, {"pyproject.toml": toml, "src/a.py": "", "c.yaml": yaml or "", ".git/HEAD": ""})
        monkeypatch.chdir(tmp_path / folder)
        return Options(list(scripts), config=yaml and tmp_path / "c.yaml", **options).document(False).validate(Config)

    return config_of


@pytest.mark.parametrize(
    ("given", "thorough"),
    [
        ({}, False),
        ({"yaml": "max_steps: 5"}, False),
        ({"python": "python3"}, False),
        ({"keys": {"thorough": True}}, True),
        ({"yaml": "repeats: 2"}, True),
        ({"yaml": "cross: [seed]"}, True),
        ({"toml": "[tool.gradsleuth.matrix]\nseed = [1, 2]"}, True),
        ({"yaml": "repeats: 2\nthorough: off"}, False),
    ],
)
def test_what_asks_for_whole_runs(config_of, given, thorough):
    assert config_of(**given).thorough is thorough


def test_flags_win_over_the_config_and_that_over_pyproject(config_of):
    toml = "[tool.gradsleuth]\nmax-steps = 5\ntimeout = 7.5\nbudget = 9\nallow_unseeded = true\nfail_on = 'broadcast'"
    config = config_of(
        toml, "timeout: 8\nbudget: 10", keys={"budget": "11", "fail_on": ["rounding"], "until_end": None}
    )
    assert (config.max_steps, config.timeout, config.budget, config.allow_unseeded) == (5, 8, 11, True)
    assert config.fail_on == ["broadcast", "rounding"]


def test_a_version_keeps_its_zero_and_paths_start_from_the_file(config_of):
    toml = "\ufeff[tool.gradsleuth]\r\nresults = 'out'\r\nscenarios = ['src/a.py']\r\nmatrix.env = [2.20]\r\n"
    config = config_of(toml.encode(), folder="src", scripts=())
    assert (config.axes["env"], config.results, config.scenarios) == (["tf-2.20"], "../out", ["a.py"])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"toml": "[project]\nbudgte = 1\n[tool.gradsleuth]\nbudgte = 1"}, "pyproject.toml:4: budgte: unknown key"),
        ({"toml": "[tool.gradsleuth]\nbudget = "}, "pyproject.toml: not valid TOML"),
        ({"toml": "[tool]\ngradsleuth = 1"}, "must be a table"),
        ({"keys": {"budget": "soon"}}, "--budget: budget:"),
        ({"keys": {"fail_on": ["brodcast"]}}, "Did you mean 'broadcast'"),
        ({"scripts": ()}, "name a script"),
        ({"module": "a"}, "one word too many"),
        ({"module": "src/a.py", "scripts": ()}, "not the name of a module"),
        ({"module": "nowhere.train", "scripts": ()}, "no module 'nowhere.train'"),
    ],
)
def test_refusals(config_of, given, expected):
    with pytest.raises(InputError) as error:
        config_of(**given)
    assert expected in str(error.value)
