"""The real `snakemake --cores all`, with the default config but for the size of its product."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from gradsleuth.aggregation.details import Details
from tests.pages import assert_statuses_and_counts
from tests.support import ROOT, SNAKEMAKE, Results, command

SMALLER = ("matrix={seed: [0, none], mode: as_written}", "cross=[seed, device]", "cold_control=off")


def snakemake(folder, *words):
    return command(SNAKEMAKE, "--cores", "all", *words, "--config", f"results={folder}", *SMALLER, cwd=ROOT)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped") / "results"
    return Results(folder, snakemake(folder))


def test_every_cpu_expectation_is_met(results):
    assert results.process.returncode == 0
    assert results.process.stdout.rstrip().endswith(str(results.folder / "report.html"))
    assert len(results.scripts) == 16
    for script in results.scripts:
        on_cpu = [e["result"] for e in script["expectations"] if e["when"].get("device") != ["gpu"]]
        assert set(on_cpu) == {"met"}, script["expectations"]
        assert not any(finding["unexpected"] for finding in script["findings"])


@pytest.mark.parametrize(
    ("scenario", "variant", "cause", "code"),
    [
        ("reinitialised_weights", "reported", "after_training", "global_variables_initializer"),
        ("separate_reads", "reported", "separate_read", "c.read_value(), d.read_value()"),
        ("separate_reads", "reported_tape", "separate_read", "c.read_value(), d.read_value()"),
        ("nested_tapes", "reported", "weight_copy", "copy.set_weights(model.get_weights())"),
        ("gradient_norm", "reported", "unseeded", "kernel = tf.get_variable"),
        ("racy_kernel", "reported", "kernel", "crop_and_resize"),
    ],
)
def test_the_line_that_an_expert_would_name(results, scenario, variant, cause, code):
    first = results.findings(variant, scenario)[0]
    assert first["cause"] == cause and code in first["code"]


def test_each_report_has_a_patch_or_says_why_not(results):
    faults = {
        (s["scenario"], f["symptom"]): f for s in results.scripts for f in s["findings"] if f["severity"] == "fault"
    }
    without = faults.pop(("nested_tapes", "none_gradient"))
    assert without["cured_in"] == ["fixed"] and "no local edit" in without["why_no_patch"]
    assert len(faults) == 5 and all(fault["patch"] for fault in faults.values())
    assert "On a GPU, TensorFlow then refuses" in faults["racy_kernel", "run_to_run"]["fix"]["result"]
    (predicted,) = results.findings("reported", "bias_nondeterminism", symptom="gpu_risk", op="BiasAddGrad")
    assert predicted["cured_in"] == ["matmul_add"] and "GPU" in predicted["why_no_patch"]


def test_each_fixed_variant_is_clean_and_each_marked_op_is_the_blamed_one(results):
    for script in results.scripts:
        assert script["variant"].startswith("reported") or not results.faults(script["variant"], script["scenario"])
    fault = results.findings("reported", "gradient_norm")[0]
    assert [(link["op"], link["site"]["line"]) for link in fault["path"] if link["blamed"]] == [
        (fault["op"], fault["line"])
    ]


def test_a_value_that_the_faulty_runs_could_not_take_is_no_cure(results):
    scenarios = Details.model_validate_json(
        (results.folder / "gradsleuth-data" / "details.json").read_bytes()
    ).scenarios
    kinds = {
        (scenario.name, script.variant, cell.axis, cell.value): cell.kind
        for scenario in scenarios
        for script in scenario.scripts
        for cell in script.cells
    }
    assert [kinds[name, "reported", "determinism", "on"] for name in ("gradient_norm", "racy_kernel")] == [
        "open",
        "checked",
    ]


def test_bias_nondeterminism(results):
    def finding(**wanted):
        return results.findings("reported", "bias_nondeterminism", **wanted)[0]

    rows = results.rows("reported", scenario="bias_nondeterminism", device="cpu", seed="none", mode="as_written")
    digests = rows.groupby(["determinism", "threads"]).digest.agg(set)
    assert all(len(found) == 1 for found in digests) and digests["off", "1"] != digests["off", "4"]
    assert finding(symptom="rounding", cause="threads")["op"].endswith("MatMul")
    risk = finding(symptom="gpu_risk")
    assert (risk["op"], risk["basis"], risk["facts"]["count"]) == ("BiasAddGrad", "predicted", 3)
    assert 0 < risk["facts"]["simulated_relative"] < 1e-3 and "Simulated" in risk["evidence"]
    assert "y - net(x)" in finding(symptom="broadcast")["code"]


def test_separate_reads_gives_plus_and_minus_one(results):
    for variant in ("same_read", "variable"):
        plus, minus = results.gradients(variant)[-1]  # The second is computed from the first, so its run has both.
        assert (set(plus), set(minus)) == ({1}, {-1})


def maml_loss(weights, first_order_from=None):
    def gradients(kernel, bias, out_kernel, out_bias):
        hidden = np.maximum(3 * kernel + bias, 0)
        error = hidden @ out_kernel + out_bias[0] - 3
        back = 2 * error * out_kernel * (hidden > 0)
        return error**2, np.concatenate([3 * back, back, 2 * error * hidden, [2 * error]])

    inner = gradients(*np.split(weights if first_order_from is None else first_order_from, [5, 10, 15]))[1]
    return gradients(*np.split(weights - 0.01 * inner, [5, 10, 15]))[0]


def test_more_inner_steps_are_compared_by_their_update(results):
    script = results.script("multi_step", "nested_tapes")
    assert {gap["what"] for gap in script["unchecked"]} <= {"gpu"}


def test_nested_tapes_against_numpy(results):
    start = np.array([0.5, -0.4, 0.8, 0.3, 0.6, *[0.1] * 5, 0.4, 0.7, -0.3, 0.2, 0.5, 0.0])
    exact, first_order = (
        np.array([maml_loss(start + step, frozen) - maml_loss(start - step, frozen) for step in np.eye(16) * 1e-6])
        / 2e-6
        for frozen in (None, start)
    )
    for variant, right in (("fixed", exact), ("workaround", first_order)):
        np.testing.assert_allclose(
            np.concatenate(results.gradients(variant, "nested_tapes")[-1]), right, rtol=1e-4, atol=1e-6
        )
    shown = results.findings("workaround", symptom="differs_from_reference")[0]["facts"]["relative"]
    assert shown == pytest.approx(
        np.linalg.norm(exact - first_order) / max(map(np.linalg.norm, (exact, first_order))), rel=1e-3
    )


def test_the_first_screen_of_a_phone_names_each_faulty_script(results, visit):
    page = visit(results.folder / "report.html", viewport={"width": 390, "height": 720})
    assert_statuses_and_counts(page, results)
    names = page.locator("#overview tr.fault th").all()
    assert len(names) == 6
    for name in names:
        expect(name).to_be_in_viewport(ratio=1)


def test_the_page_says_what_was_not_tested_and_what_to_use(results, visit):
    page = visit(results.folder / "report.html")
    row = page.locator("[data-script='bias_nondeterminism/reported']")
    expect(row).to_contain_text("was not tested, and neither was its cure. It needs device=gpu")
    risk = results.findings("reported", "bias_nondeterminism", symptom="gpu_risk")[0]
    expect(page.locator(f"#{risk['id']}")).to_be_visible()
    expect(page.locator(f"#{risk['id']}")).to_contain_text("(Not tried.)")
    (note,) = results.findings("workaround", symptom="differs_from_reference")
    card = page.locator(f"#{note['id']}")
    assert all(part in card.inner_text() for part in ("off by 52%", "loss_of(copy(x))", "Use fixed"))
    distances = results.script("workaround")["agreement"]["distances"]
    assert note["sources"] == [max(distances, key=distances.get)]


def test_snakemake_keeps_its_chatter_in_its_log(results):
    lines = results.process.stderr.splitlines()
    assert len(lines) < 20 and any(line.endswith("jobs are done.") for line in lines), lines
    assert "localrule aggregate:" in Path(lines[-1].partition("Complete log(s): ")[2]).read_text()


def test_a_second_run_does_nothing_and_the_report_is_small(results):
    again = snakemake(results.folder)
    assert "Nothing to be done" in again.stderr and "6 of 16 scripts have a fault" in again.stdout
    assert (results.folder / "report.html").stat().st_size < 3_000_000


def test_snakemakes_own_report_includes_ours(results, tmp_path):
    assert snakemake(results.folder, "--report", tmp_path / "all.html").returncode == 0
    assert "report.html" in (tmp_path / "all.html").read_text()
