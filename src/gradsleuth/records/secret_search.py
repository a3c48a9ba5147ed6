"""Finds secrets in text, by the name that a value is given or by its format.

`key` and `token` are everyday words in machine learning, so the less a name says, the more its value must look
like a credential.
"""

from __future__ import annotations

import enum
import os
import re
from typing import Iterable, Iterator, Tuple

Span = Tuple[int, int]


class Hint(enum.Enum):
    """What a name says about its value."""

    NONE = enum.auto()  # learning_rate, pad_token, cache_key
    WEAK = enum.auto()  # key, token_2: only a value that looks random is a secret.
    LIKELY = enum.auto()  # token: any value but a word of a vocabulary.
    SURE = enum.auto()  # password, api_key, hf_token


_PASSWORDS = {"password", "passwd", "passphrase", "secret", "credential", "credentials", "authorization", "apikey"}
_AMBIGUOUS = {"key", "token", "auth", "pass", "pwd"}
_CREDENTIAL_KINDS = {"api", "access", "account", "app", "auth", "aws", "client", "db", "encryption", "license"}
_CREDENTIAL_KINDS |= {"master", "private", "secret", "signing", "subscription", "wandb", "comet", "kaggle", "openai"}
_HARMLESS_WORDS = {"bos", "cls", "end", "eos", "mask", "next", "oov", "pad", "sep", "special", "start", "stop", "unk"}
_HARMLESS_WORDS |= {"cache", "digest", "error", "feature", "hash", "label", "prng", "public", "rng", "run", "sort"}

_MENTION = re.compile(r"(?i)key|token|secret|pass|pwd|auth|credential")
_NAME = re.compile(r"[\w-]+")
_STRING = r"""[rRbBuUfF]{0,2}(?P<quote>\"\"\"|'''|["'])(?P<value>(?:\\.|(?!(?P=quote))[^\\\n]){1,4096})(?P=quote)"""
# What may stand between a name and its quoted value.
_ASSIGNED = re.compile(r"""["']?\]?[ \t]*(?::[\w .|\[\]]{1,40}=|[!=:]=|[=:])[ \t]*(?:\(\s*)?""" + _STRING)
_NEXT_ARGUMENT = re.compile(r"""["'],\s*(?:default\s*=\s*)?""" + _STRING)
_DEFAULT = re.compile(r"""["'],[^()]{0,200}?\bdefault\s*=\s*""" + _STRING)
_AFTER_FLAG = re.compile(r"[ \t]+" + _STRING)
_LOOKUP = re.compile(r"""(?:get|getenv|setdefault|putenv|DEFINE_string)\(\s*["']\Z""")
_UNQUOTED = re.compile(
    r"""(?P<sign>[ \t]*[=:][ \t]*|[ \t]+(?:is[ \t]+)?)(?P<value>[^\s"'`,;&()\[\]{}<>\\]{1,4096})(?P<next>[(\[]?)"""
)
_PRIVATE_KEY = re.compile(r"BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(.{0,16000}?)(?:-----END|\Z)", re.DOTALL)
_IN_CONTEXT = (
    re.compile(r"""://[^\s:/@"']*:([^\s/@"'{}$%][^\s/@"']{0,4096})@"""),  # user:password@host
    re.compile(r"\b(?:Bearer|Basic|Token) ((?=[\w.~+/-]*\d)[\w.~+/=-]{12,4096})"),
)


def hint_of(name: str) -> Hint:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words:
        return Hint.NONE
    last, before = words[-1], set(words[:-1])
    if last.endswith(tuple(_PASSWORDS)) or (last in _AMBIGUOUS and before & _CREDENTIAL_KINDS):
        return Hint.SURE
    if _HARMLESS_WORDS.intersection(words) or words == ["pwd"]:
        return Hint.NONE
    if last in ("token", "pwd"):
        return Hint.SURE if before and name.isupper() else Hint.LIKELY
    return Hint.WEAK if (_PASSWORDS | _AMBIGUOUS).intersection(words) else Hint.NONE


def is_secret(value: str, hint: Hint) -> bool:
    if hint is Hint.NONE or len(value) < 4 or _is_no_value(value):
        return False
    if hint is Hint.SURE or _looks_random(value):
        return True
    is_word = re.fullmatch(r"[#▁Ġ]*[^\W\d_]{1,11}\W?|[\d.]{1,11}|\[.*\]|<.*>|.*\s.*", value)
    return hint is Hint.LIKELY and len(value) >= 6 and not is_word


def _is_no_value(value: str) -> bool:
    """A switch, a template, a mask, an option or the path of a file."""
    if re.fullmatch(r"(?i)none|null|true|false|bearer|basic|token|\$\w+|.*\{[^{}]*\}|.*\*\*\*.*|--[a-z-]+", value):
        return True
    if re.fullmatch(r"[\w./~-]+\.(?:json|txt|pem|key|ya?ml|cfg|ini|env)|(?:~|\.\.?)/[\w./-]*", value):
        return True
    return value.startswith("/") and os.path.isdir("/" + value.split("/")[1])


def _looks_random(value: str) -> bool:
    """Unlike `block5_conv3` or `efficientnetb0`."""
    for run in re.findall(r"[A-Za-z0-9]{8,}", value):
        digits = re.findall(r"\d+", run)
        if len(run) >= 24 or len(digits) >= 3 or (len("".join(digits)) >= 5 and len(value) >= 12):
            return True
    return len(value) >= 12 and bool(re.search(r"(?i)secret|passw", value))


def in_text(text: str, formats: Iterable[str], is_output: bool) -> Iterator[Span]:
    """Unless it is a script's output, the text may be Python, where `token=name` holds no secret."""
    for pattern in formats:
        yield from (match.span() for match in re.finditer(pattern, text))
    for context in _IN_CONTEXT:
        yield from (match.span(1) for match in context.finditer(text) if not _is_no_value(match[1]))
    for block in _PRIVATE_KEY.finditer(text):  # Line by line, so that line numbers hold.
        lines = re.compile(r"(?<!\\)[A-Za-z0-9+/]{16,}=*").finditer(text, *block.span(1))
        yield from (line.span() for line in lines)
    if _MENTION.search(text):
        for name in _NAME.finditer(text):
            if _MENTION.search(name[0]):
                yield from _value_after(text, name.span(), is_output)


def _value_after(text: str, name: Span, is_output: bool) -> Iterator[Span]:
    start, end = name
    hint, is_flag = hint_of(text[start:end]), text.startswith("--", start)
    before = text[max(0, start - 200) : start]
    quoted = _ASSIGNED.match(text, end)
    if is_flag:
        quoted = quoted or _DEFAULT.match(text, end) or _NEXT_ARGUMENT.match(text, end) or _AFTER_FLAG.match(text, end)
    elif _LOOKUP.search(before):
        quoted = _NEXT_ARGUMENT.match(text, end)
    if quoted:
        if is_secret(quoted["value"], hint):
            yield quoted.span("value")
        return
    plain = _UNQUOTED.match(text, end)
    if not plain or plain["next"]:
        return
    line, sign = before.rpartition("\n")[2], plain["sign"].strip()
    if is_flag or line.endswith(("?", "&")):
        may_be_code = False
    elif sign == ":":
        may_be_code = not is_output and "#" not in line
    elif sign == "=":
        may_be_code = not is_output or line.startswith(" ")  # A traceback indents the lines that it quotes.
    else:
        may_be_code = True  # Or prose: "the password was wrong".
    if may_be_code:
        found = hint is not Hint.NONE and is_secret(plain["value"], Hint.WEAK) and _is_literal(plain["value"])
    else:
        found = is_secret(plain["value"], hint)
    if found:
        yield plain.span("value")


def _is_literal(value: str) -> bool:
    """Not a name such as `args.client_secret`."""
    return not re.fullmatch(r"[A-Za-z_.]+\d?[.:]?", value)


def in_arguments(args: list[str]) -> Iterator[str]:
    """The values in `--name value` and `name=value`."""
    for previous, word in zip(["", *args], args):
        name, equals, value = word.partition("=")
        if equals and is_secret(value, _hint_of_setting(name)):
            yield value
        elif previous.startswith("-") and "=" not in previous and is_secret(word, _hint_of_setting(previous)):
            yield word


def in_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        if _MENTION.search(name):
            hint = _hint_of_setting(name)
            if is_secret(value, Hint.LIKELY if name.upper().endswith("_KEY") and hint is Hint.WEAK else hint):
                yield value


def _hint_of_setting(name: str) -> Hint:
    """A token that is passed to a program is hardly a word of its vocabulary."""
    hint = hint_of(name)
    return Hint.SURE if hint is Hint.LIKELY else hint
