import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gradsleuth.config import schema, yaml_file
from gradsleuth.config.axes import AXES
from gradsleuth.config.errors import InputError
from gradsleuth.config.schema import Config, Slurm
from gradsleuth.scheduling.study import Study
from tests.support import ROOT, SQUARE, write


def read(text):
    return yaml_file.parse(text, "my.yaml").validate(Config)


def refusal(text):
    with pytest.raises(InputError) as error:
        read(text)
    return str(error.value)


@pytest.mark.parametrize(
    ("text", "axis", "values"),
    [
        ("determinism: [on, Off, CUDNN]", "determinism", ["on", "off", "cudnn"]),
        ("determinism: [true, false, yes]", "determinism", ["on", "off"]),
        ("device: GPU", "device", ["gpu"]),
        ("device: [Gpu:A100, cpu]", "device", ["gpu:A100", "cpu"]),
        ("seed: [None, null, ~, 007]", "seed", ["none", "7"]),
        ("seed: 0, 1", "seed", ["0", "1"]),
        ("seed: '[1,2]'", "seed", ["1", "2"]),
        ("mode: as-written", "mode", ["as_written"]),
        ("env: [2.20, 2.2, tf2.15]", "env", ["tf-2.20", "tf-2.2", "tf-2.15"]),
        ("threads: [Default, 4]", "threads", ["default", "4"]),
    ],
)
def test_values_as_people_type_them(text, axis, values):
    assert read(f"matrix:\n  {text}\n").axes[axis] == values


def test_keys_left_out_keep_their_defaults():
    parsed = read("matrix:\n  seed: 5\nrepeats:\n")
    assert (parsed.axes["seed"], parsed.axes["determinism"], parsed.repeats) == (["5"], ["off", "on"], 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("repeats: 2\nrepaets: 3\n", "my.yaml:2: repaets: unknown key. Did you mean 'repeats'?"),
        ("matrix:\n  seed: 1\n  seeds: 2\n", "my.yaml:3: matrix.seeds: unknown key. Did you mean 'seed'?"),
        ("repeats: 2\n\nrepeats: 3\n", "my.yaml:3: duplicate key 'repeats', first at my.yaml:1"),
        (
            "matrix:\n  mode:\n    - eager\n    - grahp\n",
            "my.yaml:4: matrix.mode: 'grahp' is not a valid value. Did you mean 'graph'?",
        ),
        ("matrix:\n  seed: []\n", "my.yaml:2: matrix.seed"),
        ("matrix:\n  seed: -1\n", "my.yaml:2: matrix.seed: '-1' is neither"),
        ("matrix:\n\tseed: 1\n", "my.yaml:2: not valid YAML"),
        ("```yaml\nrepeats: 2\n```\n", "Remove the Markdown fence"),
        ("timeout: soon\n", "my.yaml:1: timeout:"),
        ("ignore: nan\n", "my.yaml:1: ignore: 'nan' is not a symptom"),
        ("- a\n", "my.yaml:1: expected `key: value`"),
    ],
)
def test_errors_name_the_file_line_and_key(text, expected):
    assert expected in refusal(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a b.yaml").write_bytes("results: résumé\r\nrepeats:\xa03\r\n".encode(encoding))
    parsed = schema.read_layers([tmp_path / "a b.yaml"]).validate(Config)
    assert (parsed.results, parsed.repeats) == ("résumé", 3)


@given(st.text("ab éß€±“…→果😀Ωж", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert yaml_file.decode(text.encode(encoding)) == text


def test_config_assignments_keep_their_text():
    words = ["matrix={env: 2.20, seed: [1,2]}", "repeats=3", "matrix.determinism=false", "results=2.20"]
    parsed = schema.from_assignments(words).validate(Config)
    assert [parsed.axes[axis] for axis in ("env", "seed", "determinism")] == [["tf-2.20"], ["1", "2"], ["off"]]
    assert (parsed.repeats, parsed.results) == (3, "2.20")


def test_limits_on_files(tmp_path):
    bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
        f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
    )
    assert "once aliases are expanded" in refusal(bomb)
    assert "once aliases are expanded" in refusal("a: &a [*a]")
    assert "nested deeper than 20" in refusal("a: " + "[" * 50 + "]" * 50)
    with pytest.raises(InputError, match="larger than the limit"):
        yaml_file.read(write(tmp_path, {"big.yaml": "#" * 1_000_001}) / "big.yaml")


def test_limit_on_runs(tmp_path):
    matrix = {"seed": list(range(5000)), "threads": list(range(1, 1001))}
    text = yaml.safe_dump(
        {"scenarios": str(write(tmp_path, {"a.py": SQUARE}) / "a.py"), "matrix": matrix, "cross": ["seed", "threads"]}
    )
    with pytest.raises(InputError, match="10,000,000 runs, above the limit"):
        Study(yaml_file.parse(text, "my.yaml"))


@given(
    seeds=st.lists(st.integers(0, 2**32 - 1) | st.none(), min_size=1, max_size=5, unique=True),
    switches=st.lists(st.booleans(), min_size=1, unique=True),
    flow=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_a_yaml_library_writes_is_read_back(seeds, switches, flow, newline):
    text = yaml.safe_dump(
        {"matrix": {"seed": seeds, "determinism": switches}}, default_flow_style=flow, line_break=newline
    )
    axes = read(text).axes
    assert axes["seed"] == [str(seed).lower() for seed in seeds]
    assert axes["determinism"] == ["on" if switch else "off" for switch in switches]


@given(
    st.lists(
        st.sampled_from([*Config.model_fields, *AXES, *":-[]{},&*!|>'\"# \n\t", ": ", "\n  ", "<<", "1", "\0"])
    ).map("".join)
)
def test_any_text_gives_a_config_or_a_message(text):
    try:
        assert isinstance(read(text), Config)
    except InputError as error:
        assert str(error).startswith("my.yaml")


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_plan(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert Study(schema.read_layers([path])).count_runs() > 100


def test_every_key_is_documented():
    documented = set(re.findall(r"^\| `([\w.]+)`", (ROOT / "config" / "README.md").read_text(), re.MULTILINE))
    assert {*Config.model_fields, *AXES, *(f"slurm.{key}" for key in Slurm.model_fields)} <= documented


@pytest.mark.parametrize("word", ["null", "~", "NULL"])
def test_null_keeps_the_default_except_where_it_is_a_value(word):
    assert (
        read(f"args: {word}\nresults: {word}\nslurm: {{account: {word}}}\nignore: {word}\nmatrix: {word}") == Config()
    )
    assert schema.from_assignments([f"results={word}", f"slurm={{account: {word}}}"]).validate(Config) == Config()
    parsed = read(f"args: [--pool, {word}]\nresults: '{word}'\nmatrix: {{seed: {word}}}")
    assert (parsed.args, parsed.results, parsed.axes["seed"]) == (["--pool", word], word, ["none"])
    assert schema.from_assignments([f"matrix={{seed: {word}}}"]).validate(Config).axes["seed"] == ["none"]


def test_arguments_in_one_text_are_split_as_a_shell_would():
    assert read("args: --epochs 1 --name 'my run'").args == ["--epochs", "1", "--name", "my run"]
    assert refusal("args: --name 'my") == "my.yaml:1: args: No closing quotation"


def test_a_cause_to_ignore_must_exist():
    assert "'custom_gradent' is not a cause of wrong_gradient. Did you mean 'custom_gradient'?" in refusal(
        "ignore: wrong_gradient:custom_gradent"
    )
    assert "is not a cause of zero_gradient" in refusal("ignore: zero_gradient:unseeded")
    assert read("ignore: [rounding:threads, Non-Finite:Infinite-Slope]").ignore == [
        "rounding:threads",
        "non_finite:infinite_slope",
    ]


def test_every_documented_cause_can_be_ignored():
    sections = re.split(r"^## `(\w+)`", (ROOT / "docs" / "symptoms.md").read_text(), flags=re.MULTILINE)[1:]
    for symptom, text in zip(sections[::2], sections[1::2], strict=True):
        causes = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`[^|]*)", text, re.MULTILINE)))
        patterns = [f"{symptom}:{cause}" for cause in causes]
        assert read(f"ignore: {patterns}").ignore == patterns
