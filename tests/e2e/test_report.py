"""The real report and the diff page, driven in Chromium."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.pages import assert_statuses_and_counts
from tests.support import (
    CASES,
    MINIMAL,
    NO_CONTROL,
    SQUARE,
    check,
    in_process,
    write,
    write_scenario,
)

MARKUP = "<img src=x onerror=alert(1)></script>"
ATTACK = f"=cmd|{MARKUP}"
CONFIG = NO_CONTROL + (
    "matrix: {seed: [0, 1], device: cpu, mode: [as_written, xla], determinism: off, threads: default}\ncross: seed\n"
)
ROUNDS = SQUARE.replace("w * w", "tf.round(w)") + f"print({MARKUP!r})\nraise ValueError({MARKUP!r})\n"
WRONG = (CASES / "reported" / "c16.py").read_text()
NETWORK = (CASES / "reported" / "c44.py").read_text()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = write_scenario(
        tmp_path_factory.mktemp("report") / "s",
        {"rounds": ROUNDS, "wrong": WRONG, "network": NETWORK, "square": SQUARE},
    )
    text = (folder / "scenario.yaml").read_text().replace('"rounds":', f'"{ATTACK}":')
    write(
        folder,
        {
            "scenario.yaml": text.replace(
                '{"format"', f'{{"title": "{MARKUP}", "source": "javascript:alert(1)", "format"'
            )
        },
    )
    return check(folder.parent, "s", config=CONFIG)


def test_the_overview_says_what_is_wrong_and_what_was_not_tested(results, visit):
    page = visit(results.folder / "report.html")
    expect(page.locator("h1")).to_have_text("2 of 4 scripts have a fault")
    assert_statuses_and_counts(page, results)
    assert "1 was partly checked" in results.process.stdout and "fault, partly checked" in results.process.stdout
    assert page.locator("h1").inner_text() in results.process.stdout
    expect(page.locator("header")).to_contain_text("Not tested on a GPU")
    page.locator("#overview").get_by_role("link", name="wrong gradient for load").click()
    expect(page.locator(".finding:target tr.blamed")).to_contain_text("tf.math.xdivy(load, capacity)")
    expect(page.locator(".finding:target li.blamed")).to_contain_text("Xdivy")
    targets = page.eval_on_selector_all(
        "a[href^='#']", "links => links.map(a => !!document.getElementById(a.hash.slice(1)))"
    )
    assert len(targets) > 10 and all(targets)
    assert all(title.endswith("?") for title in page.locator("figure h4").all_text_contents())
    assert page.locator("figure svg").count() >= 3


def test_the_training_picture_marks_the_faulty_layer(tmp_path, visit):
    write(tmp_path, {"train.py": (CASES / "training" / "unscaled_features.py").read_text()})
    results = check(tmp_path, "train.py", config=MINIMAL + "repeats: 1\ncold_control: off\n")
    page = visit(results.folder / "report.html")
    picture = page.locator("figure", has_text="How do the loss, the gradients and the updates change")
    assert {"loss", "gradient", "update", "at fault: w"} <= set(picture.locator("svg text").all_text_contents())
    expect(page.locator(".finding.fault")).to_contain_text("NaN or Inf in the loss, from step 7")


def test_the_counts_are_those_of_the_result_files(results, visit):
    page, runs = visit(results.folder / "report.html"), results.runs
    ran = runs[~runs.outcome.isin(["skipped", "refused", "missing"])]
    expect(page.locator("#ran")).to_contain_text(f"{len(ran)} runs were recorded")
    faults = [f for script in results.scripts for f in script["findings"] if f["severity"] == "fault"]
    for fault in faults:
        verdict = page.locator(".verdict", has=page.locator(f"a[href='#{fault['id']}']"))
        expect(verdict).to_be_in_viewport()
        assert all(part.replace("`", "") in verdict.inner_text() for part in (fault["code"], fault["advice"]))
    cells = page.eval_on_selector_all(
        "[data-cell]", "all => all.map(c => [...JSON.parse(c.dataset.cell), c.textContent])"
    )
    assert len(cells) >= 24
    for variant, axis, value, text in cells:
        rows = runs[(runs.variant.str.lstrip("'") == variant) & (runs[axis] == value) & (runs.digest != "")]
        counts = [count for count in ((rows.faults != "").sum(), len(rows)) if count]
        assert list(map(int, re.findall(r"\d+", text))) == counts or (text == "? inconclusive" and len(counts) == 1)


def test_a_link_keeps_its_filters(results, visit):
    page = visit(results.folder / "report.html")
    page.get_by_label("faults").select_option("wrong_gradient")
    page.get_by_label("search").fill("s/wrong xla")
    wanted = results.rows("wrong", mode="xla")
    again = visit(results.folder / "report.html", page.evaluate("location.hash"))  # `page.url` lags behind.
    expect(again.locator("#count")).to_have_text(f"1 to {len(wanted)} of {len(wanted)} runs")
    expect(again.get_by_label("faults")).to_have_value("wrong_gradient")
    expect(again.locator("#table tbody tr").first).to_be_in_viewport()
    expect(visit(results.folder / "report.html", "#50%").locator("#count")).to_contain_text(f"of {len(results.runs)}")
    again.get_by_label("search").fill(wanted.iloc[0].probe_digest)  # That column is not shown.
    expect(again.locator("#count")).to_have_text("0 runs")
    again.get_by_role("link", name="All runs").click()
    expect(again.locator("#count")).to_contain_text(f"of {len(results.runs)} runs")
    again.get_by_label("search").fill("seed=1")
    expect(again.locator("#count")).to_contain_text(f"of {len(results.rows(seed='1'))} runs")
    expect(visit(results.folder / "report.html", "#runs?mode=nope").locator("#count")).to_have_text("0 runs")


@pytest.mark.parametrize("name", ["reproducer.py", "bug-report.md"])
def test_the_reproducer_and_the_bug_report_can_be_taken_away(results, visit, name):
    page = visit(results.folder / "report.html", permissions=["clipboard-read", "clipboard-write"])
    (fault,) = results.findings("wrong", severity="fault")
    text, box = (
        (results.folder / fault["reproducer"]).with_name(name).read_text(),
        page.locator(f"[data-name='{name}']"),
    )
    box.locator("summary").click()
    with page.expect_download() as download:
        box.get_by_role("button", name="Download").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == (name, text)
    box.get_by_role("button", name="Copy").click()
    expect(box.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == text


def test_a_link_opens_a_closed_note(results, visit):
    note = results.findings("network", severity="note")[0]
    expect(visit(results.folder / "report.html", f"#{note['id']}").locator(".finding:target")).to_be_visible()


def test_markup_stays_text(results, visit):
    page = visit(results.folder / "report.html")
    expect(page.locator("#table")).to_contain_text(MARKUP)
    for selector in (".title", "h3", "pre"):
        assert any(MARKUP in text for text in page.locator(selector).all_text_contents())
    assert page.locator("img, a[href^='javascript']").count() == 0


def test_filter_sort_and_download_by_keyboard(results, visit):
    page = visit(results.folder / "report.html")
    expect(page.locator("#count")).to_contain_text(f"of {len(results.runs)} runs")
    page.get_by_label("outcome").select_option("error")
    page.get_by_label("search").press_sequentially("xla")
    wanted = results.rows(outcome="error", mode="xla")
    expect(page.locator("#table tbody tr")).to_have_count(len(wanted))
    with page.expect_download() as download:
        page.locator("#download").press("Enter")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["run_id"] for row in rows] == list(wanted.run_id)
    assert download.value.suggested_filename == "runs-filtered.csv"
    assert {row["variant"] for row in rows} == set(wanted.variant) == {f"'{ATTACK}"}
    page.get_by_label("search").fill("")
    page.get_by_label("outcome").select_option("*")
    for _ in range(2):
        page.get_by_role("button", name="seconds").press("Enter")
    seconds = [float(text) for text in page.locator("#table td:last-child").all_inner_texts()]
    assert seconds == sorted(seconds, reverse=True) and seconds[0] == pytest.approx(
        results.runs.seconds.astype(float).max(), rel=1e-3
    )


def test_phone_dark_mode_and_print(results, visit):
    page = visit(results.folder / "report.html", viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.eval_on_selector_all("details", "all => all.forEach(d => d.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    def brightness():
        return sum(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))))

    assert brightness() < 150
    page.emulate_media(media="print")
    assert brightness() == 3 * 255


def test_diff(results, visit):
    folder = results.folder.parent
    edited = {
        "rounds.py": SQUARE,
        "wrong.py": "# Moved down.\n\n" + WRONG,
        "square.py": SQUARE.replace("w * w", "tf.sqrt(w - 1)"),
        "network.py": NETWORK.replace("tf.reduce_mean(", "1.5 * tf.reduce_mean("),
    }
    write(folder / "s", edited)
    later = check(folder, "s", config=CONFIG.replace("[as_written, xla]", "as_written"), out="later")
    process = in_process("diff", "out", "later", cwd=folder)
    assert process.returncode == 1
    assert "Faults: 1 new, 1 fixed, 1 unchanged." in process.stdout
    assert "at most by 33%" in process.stdout and "they ran on one side only" in process.stdout
    page = visit(folder / "later" / "diff.html")
    expect(page.locator(".finding.fault")).to_contain_text("tf.sqrt(w - 1)")
    expect(page.locator("main")).to_contain_text(MARKUP)
    expect(page.locator("header")).to_contain_text("Faults: 1 new, 1 fixed, 1 unchanged.")
    for change, side, variant in (("new", later, "square"), ("fixed", results, ATTACK), ("unchanged", later, "wrong")):
        (fault,) = side.findings(variant, severity="fault")
        expect(page.locator(f"[data-change={change}] h4")).to_contain_text([fault["message"]])
        assert page.locator(f"[data-change={change}]").count() == 1
    same = in_process("diff", "later", "later", cwd=folder)
    assert (same.returncode, "0 new, 0 fixed, 2 unchanged. The gradient changed in 0 scripts" in same.stdout) == (
        0,
        True,
    )
    assert in_process("diff", "out", "later", "--out", "study.yaml", cwd=folder).returncode == 2
