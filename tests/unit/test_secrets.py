"""What is masked and what stays readable. All secrets here are made up."""

import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradsleuth.config import token_formats
from gradsleuth.records import Script, secrets
from tests.support import CASES, ROOT

RANDOM = "d0mmy7Zq81Lx93Kw"


@pytest.fixture(autouse=True, scope="module")
def formats():
    token_formats.publish()


@pytest.fixture(autouse=True)
def empty_environment():
    with mock.patch.dict(os.environ, {secrets.FORMATS: os.environ[secrets.FORMATS]}, clear=True):
        yield


def seal_source(text):
    return secrets.sealed(Script("a", "a.py", "a.py", [], "", [], {"a.py": text})).files["a.py"]


@pytest.mark.parametrize(
    ("code", "secret"),
    [
        ('API_KEY = "{}"', "swordfish"),
        ('password: str = "{}"', "two words"),
        ("TOKEN = '{}'", "dummy-value-1"),
        ('SECRET_KEY = (\n    b"{}"\n)', "swordfish"),
        ('wandb.login(key="{}")', RANDOM),
        ('config = {{"clientSecret": "{}"}}', "swordfish"),
        ('os.environ["HF_TOKEN"] = "{}"', "swordfish"),
        ('os.environ.get("DB_PASSWORD", "{}")', "swordfish"),
        ('parser.add_argument("--api-key", type=str, default="{}")', "swordfish"),
        ('run(["login", "--password", "{}"])', "swordfish"),
        ("!hub login --token {}", "dummy-value-1"),
        ("%env WANDB_API_KEY={}", RANDOM),
        ("x = 1  # password: {}", "swordfish"),
        ('get("https://example.org/a?n=1&access_token={}&b=2")', "swordfish"),
        ('connect("postgresql://me:{}@example.org/db")', "swordfish"),
        ('headers = [("X", "Bearer {}")]', RANDOM),
        ('login("{}")', "hf_" + "dummy" * 7),
        ('login("{}")', "ghp_" + "dummy1" * 6),
        ('login("{}")', "AKIA" + "DUMM" * 4),
        ('login("{}")', "xoxb-" + "1234-5678-DummyDummy"),
        ('login("{}")', "eyJ" + "dummy.eyJdummy.signature"),
        ('"""-----BEGIN ' + 'PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----"""', "Dummy+" * 8),
    ],
)
def test_a_secret_in_code_is_masked_and_comes_back_only_for_the_run(code, secret):
    assert secrets.mask(code.format(secret)) == code.format("***")
    sealed = seal_source(code.format(secret))
    assert secret not in sealed and secrets.mask(sealed) == code.format("***")
    assert secrets.reveal(sealed) == code.format(secret)
    assert secrets.mask(f"got {secret}.", is_output=True) == "got ***."


@pytest.mark.parametrize(
    "code",
    [
        "attention = MultiHeadAttention(num_heads=2, key_dim=64)",
        "tokens = tokenizer(x)",
        "generate(max_tokens=100)",
        'key = "image"',
        'key = "block5_conv3/kernel:0"',
        'LABEL_KEY = "income_bracket"',
        "key = self.key_dense(inputs)",
        "token = vocabulary[index]",
        "login(api_key=args.api_key, password=password, secret=args.client_secret)",
        'token = os.environ["HF_TOKEN"]',
        'pad_token, token = "<|endoftext|>", "hello"',
        'Tokenizer(oov_token="out-of-vocabulary")',
        'token = "[CLS]"',
        'columns = ["password", "username"]',
        'credentials = "~/.config/account.json"',
        'headers = {"Authorization": f"Bearer {token}"}',
        'cache_key, run_id = "3fcca478dfb13ebf", "0501532d0c28c7ae"',
        'path = "/tmp/run-3fcca478dfb13ebf/token_embedding/keys.npy"',
        "secret_size = 100",
        "KeyError: 'conv2d_12'",
    ],
)
def test_ordinary_code_stays_readable(code):
    assert secrets.mask(code) == seal_source(code) == code
    assert secrets.mask(f"    {code}", is_output=True) == f"    {code}"  # As in a traceback.


def test_no_case_or_scenario_is_touched():
    texts = [path.read_text() for folder in (CASES, ROOT / "scenarios") for path in folder.rglob("*.py")]
    assert len(texts) > 200 and [text for text in texts if secrets.mask(text) != text] == []


@pytest.mark.parametrize(
    ("args", "shown"),
    [
        ("--token swordfish --epochs 1", "--token *** --epochs 1"),
        ("--api-key=swordfish db.password=1234", "--api-key=*** db.password=***"),
        ("--url https://me:swordfish@example.org", "--url https://me:***@example.org"),
        ("--key image --max-tokens 1000 --key_dim=64 --use-token --verbose --token-file /tmp/token", None),
    ],
)
def test_arguments(args, shown):
    sealed = secrets.seal_arguments(args.split())
    assert secrets.mask(" ".join(sealed)) == (shown or args) and secrets.seal_arguments(sealed) == sealed
    assert list(map(secrets.reveal, sealed)) == args.split()


def test_output():
    os.environ.update(MY_TOKEN="pa\\ss w'ord", DB_PASSWORD="1234", PWD="/project", TOKENIZERS_PARALLELISM="false")
    printed = ["pa\\ss w'ord", repr("pa\\ss w'ord"), "pa%5Css%20w%27ord", "pin 1234", "  password: swordfish"]
    assert secrets.mask("\n".join(printed), is_output=True) == '***\n"***"\n***\npin ***\n  password: ***'
    readable = "loss 0.1234 at step 12345 in /project: false\ntoken: hello\nkey=image\nThe password was wrong"
    assert secrets.mask(readable, is_output=True) == readable


def test_a_job_without_the_values_does_not_run_the_placeholder():
    (_, sealed) = secrets.seal_arguments(["--token", RANDOM])
    del os.environ[secrets.SEALED]
    with pytest.raises(LookupError, match="did not inherit"):
        secrets.reveal(sealed)


PIECES = ["password", "--token", "key", "=", ": ", '"', "'", "\n", " ", "\\", "#", "*", RANDOM, "://a:", "@", "é"]


@given(st.lists(st.sampled_from(PIECES), min_size=8).map("".join))
def test_sealing_loses_nothing_and_keeps_the_lines(text):
    sealed = seal_source(text)
    assert secrets.reveal(sealed) == text and sealed.count("\n") == text.count("\n")
    assert list(map(secrets.reveal, secrets.seal_arguments(text.split(" ")))) == text.split(" ")
