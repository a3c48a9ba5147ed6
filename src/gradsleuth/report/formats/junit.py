"""JUnit XML: a suite for each script, with a case for each fault and each gap."""

import re
from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gradsleuth.report.formats.items import Item, Verdict

_OUTCOMES = {"failure": "failure", "gap": "error", "accepted": "skipped", "ignored": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def document(verdict: Verdict) -> str:
    suites = Element("testsuites", name="gradsleuth")
    suites.extend([_suite(name, items) for name, items in verdict.scripts.items()])
    _count(suites, _COUNTS)
    ElementTree.indent(suites)
    text = _NOT_IN_XML.sub(" ", ElementTree.tostring(suites, encoding="unicode"))
    # As ASCII, it is right whatever the encoding of the standard output.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + text.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _suite(script: str, items: list[Item]) -> Element:
    suite, seen = Element("testsuite", name=script), Counter[str]()
    for item in (item for item in items if item.kind in _OUTCOMES):
        name = f"{item.rule} {item.place}".strip()
        seen[name] += 1  # GitLab shows one case of each name.
        case = SubElement(suite, "testcase", classname=script, name=name + f" ({seen[name]})" * (seen[name] > 1))
        SubElement(case, _OUTCOMES[item.kind], message=item.message, type=item.kind).text = item.text
    if not any(item.kind in ("failure", "gap") for item in items):
        SubElement(suite, "testcase", classname=script, name="gradients")
    if asides := [f"{item.kind}: {item.text}" for item in items if item.kind not in _OUTCOMES]:
        SubElement(suite, "system-out").text = "\n\n".join(asides)
    _count(suite, _COUNTS | {"skipped": "skipped"})
    return suite


def _count(element: Element, tags: dict[str, str]) -> None:
    element.attrib.update({name: str(len(list(element.iter(tag)))) for name, tag in tags.items()})
