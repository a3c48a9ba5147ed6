"""One training on one device, on two replicas and in micro-batches: each against the first, and each by itself."""

import pytest

from tests.e2e.test_compare import LEAN, PAIRS
from tests.support import check

pytestmark = pytest.mark.xdist_group("replicas")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return check(tmp_path_factory.mktemp("replicas"), PAIRS / "replicas", config=LEAN)


@pytest.mark.parametrize("variant", ["mirrored_ok", "accum_ok", "fit_on_gpus"])
def test_a_right_port_agrees_in_every_update(results, variant):
    script = results.script(variant, "replicas")
    assert (script["agreement"]["verdict"], script["agreement"]["steps"]) == ("agrees", list(range(1, 8)))
    assert script["status"] == "checked" and not results.findings(variant, "replicas", symptom="replica_scaling")


@pytest.mark.parametrize(
    ("variant", "factor", "count"), [("mirrored_bad", "2.0", "replicas"), ("accum_bad", "4.0", "micro-batches")]
)
def test_a_wrong_port_gets_its_factor_and_line(results, variant, factor, count):
    (finding,) = results.findings(variant, "replicas", symptom="differs_from_reference")
    assert finding["evidence"] == f"Each update is {factor} times the reference's, which is the number of {count}."
    assert (finding["step"], finding["cause"]) == (1, "scaling") and "tf.reduce_mean(per_example)" in finding["code"]


def test_a_mean_on_each_replica_needs_no_reference(results):
    (finding,) = results.findings("mirrored_bad", "replicas", severity="fault")
    assert (finding["symptom"], finding["cause"], finding["line"]) == ("replica_scaling", "replica_mean", 18)
    assert finding["facts"]["factor"] == 2


def test_logical_cpus_that_stand_in_for_gpus_are_labelled(results):
    def is_labelled(variant):
        return any("2 logical CPUs" in line for line in results.script(variant, "replicas")["coverage"])

    assert is_labelled("fit_on_gpus") and not is_labelled("mirrored_ok")
