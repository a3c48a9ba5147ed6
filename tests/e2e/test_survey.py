"""A survey of a few ops: wrong, with a race, healthy, in a session, wrong only as a raw op, and unimplemented."""

import shutil
import sys

import pandas as pd
import pytest
from playwright.sync_api import expect

from gradsleuth.results.findings import Findings
from tests.support import GRADSLEUTH, Results, command, in_process


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    words = "survey", "--ops", "xdivy, CropAndResize,Tanh,TensorListStack,Sign,SparseSparseMaximum", "--out", "out"
    return Results(folder / "out", command(GRADSLEUTH, *words, cwd=folder))


def verdicts(results, **wanted):
    table = pd.read_csv(results.folder / "survey.csv", dtype=str, keep_default_na=False)
    assert all(table[table.verdict != "ok"].reason)
    return set(table.loc[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)].verdict)


def test_each_input_order_and_setting_has_its_verdict(results):
    assert results.process.returncode == 1, results.process.stderr
    assert verdicts(results, op="Xdivy", input="zeros", order="1") == {"wrong_gradient"}
    assert verdicts(results, op="Xdivy", input="broadcast") == verdicts(results, op="TensorListStack") == {"ok"}
    assert all(verdicts(results, op="Tanh", mode=m, order=o) == {"ok"} for m in ("eager", "graph", "xla") for o in "12")
    large = {"op": "CropAndResize", "input": "large", "mode": "eager"}
    assert [verdicts(results, **large, determinism=on) for on in ("off", "on")] == [{"run_to_run"}, {"ok"}]
    assert verdicts(results, op="CropAndResize", mode="xla") == {"unsupported"}


def test_only_what_is_wrong_is_a_fault_and_gets_a_bug_report(results, visit):
    assert verdicts(results, op="SparseSparseMaximum", mode="eager") == {"unsupported"}
    found = {(f["op"], f["severity"], f["facts"]["qualifier"]) for s in results.scripts for f in s["findings"]}
    assert found == {("Xdivy", "fault", ""), ("Sign", "note", "raw_op_only"), ("CropAndResize", "note", "not_promised")}
    reported = {file.parent.name for file in results.folder.glob("reproducers/*/bug-report.md")}
    assert reported == {fault["id"] for fault in results.findings("Xdivy")}
    page = visit(results.folder / "report.html")
    expect(page.locator("h1")).to_have_text(f"1 of {len(results.scripts)} ops has a faulty gradient")
    counts = "1 faulty, 1 wrong only as a raw op, 1 nondeterministic only with determinism off, 2 right, 1 unsupported"
    expect(page.locator("header")).to_contain_text(counts)
    assert counts in results.process.stdout
    for script in results.scripts:
        row = page.locator(f"tr#{script['variant']}")
        assert (row.get_attribute("data-verdict") == "fault") == bool(results.faults(script["variant"]))
        assert row.locator(".remarks > details[id]").count() == len(script["findings"])


def test_the_page_is_searchable_and_its_reproducer_stands_alone(results, visit, tmp_path):
    page = visit(results.folder / "report.html", "#filters?search=zeros")
    expect(page.locator(".survey tbody > tr:visible > th")).to_have_text(["Xdivy"])
    fault = results.findings("Xdivy")[0]
    text = page.locator(f"#{fault['id']} [data-name='reproducer.py'] pre").text_content()
    (tmp_path / "alone.py").write_text(text)
    assert "AssertionError: for entry" in command(sys.executable, "alone.py", cwd=tmp_path).stderr
    assert text in page.locator(f"#{fault['id']} [data-name='bug-report.md'] pre").text_content()


def test_diff_lists_what_broke_and_what_was_fixed(results, tmp_path):
    """The other side is this survey, as if Xdivy had been right at zero."""
    mended = Results(shutil.copytree(results.folder, tmp_path / "mended"))
    table = pd.read_csv(mended.folder / "survey.csv", dtype=str, keep_default_na=False)
    table.loc[(table.op == "Xdivy") & (table.input == "zeros"), "verdict"] = "ok"
    table.to_csv(mended.folder / "survey.csv", index=False)
    findings = Findings.model_validate_json((mended.folder / "findings.json").read_bytes())
    findings.scripts[0].findings = [f for f in findings.scripts[0].findings if "zeros" not in f.message]
    (mended.folder / "findings.json").write_text(findings.model_dump_json())
    broke = in_process("diff", mended.folder, results.folder, cwd=tmp_path)
    fixed = in_process("diff", results.folder, mended.folder, cwd=tmp_path)
    assert (broke.returncode, "new  the gradient of Xdivy is wrong (input: zeros)" in broke.stdout) == (1, True)
    assert (fixed.returncode, "0 new, 1 fixed" in fixed.stdout, "Tanh" in fixed.stdout) == (0, True, False)


def test_a_fault_of_an_op_that_was_not_surveyed_before_is_not_new(results, tmp_path):
    fewer = shutil.copytree(results.folder, tmp_path / "fewer")
    findings = Findings.model_validate_json((fewer / "findings.json").read_bytes())
    findings.scripts = [script for script in findings.scripts if script.variant != "Xdivy"]
    (fewer / "findings.json").write_text(findings.model_dump_json())
    process = in_process("diff", fewer, results.folder, cwd=tmp_path)
    assert process.returncode == 0 and "it is only in the new survey" in process.stdout
