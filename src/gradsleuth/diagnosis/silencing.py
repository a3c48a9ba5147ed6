"""Which findings the user has asked not to see."""

import linecache
import re
from collections.abc import Collection
from pathlib import Path

from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Script, Site

_INLINE_IGNORE = re.compile(r"#\s*gradsleuth:\s*ignore\[([^\]]*)\]", re.IGNORECASE)


def is_ignored(finding: Diagnosed, script: Script, patterns: list[str]) -> bool:
    for site in filter(None, [finding.site, *finding.related]):
        for listed in _INLINE_IGNORE.findall(text_at(script, site)):
            patterns = patterns + [word.strip().lower() for word in listed.split(",")]
    return matches(finding, patterns)


def matches(finding: Diagnosed, patterns: Collection[str]) -> bool:
    return finding.symptom in patterns or f"{finding.symptom}:{finding.cause}" in patterns


def text_at(script: Script, site: Site) -> str:
    if site.file in script.files:
        return "".join(script.files[site.file].split("\n")[site.line - 1 : site.line])
    return linecache.getline(str(Path(script.path).parent / site.file), site.line)
