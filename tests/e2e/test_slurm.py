"""The workflow on a real SLURM."""

import itertools
import subprocess

import pytest
import yaml

from tests import slurm_cluster
from tests.support import CASES, GRADSLEUTH, MINIMAL, NO_CONTROL, ROOT, SNAKEMAKE, Results, check, needs, write

SCRIPT = CASES / "reported" / "c19.py"
SLURM = "slurm: {cpu_partition: cpu, gpu_partition: gpu, cpus: 1, mem_mb: 1500, runtime: 10}\n"


@pytest.fixture(scope="module")
def cluster():
    needs(slurm_cluster.available(), "root, and Debian's slurm-wlm and munge")
    with slurm_cluster.running() as running:
        yield running


def eager_profile(folder, **changes):
    """The shipped profile, asking for job states more often."""
    shipped = yaml.safe_load((ROOT / "profiles" / "slurm" / "config.yaml").read_text())
    quick = {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}
    return write(folder / "profile", {"config.yaml": yaml.safe_dump(shipped | quick | changes)})


def running_job(cluster, wanted):
    known = {job["JobId"] for job in cluster.jobs() if job["JobState"] != "RUNNING"}

    def candidates():
        return [
            job for job in cluster.jobs() if job["JobId"] not in known and job["JobState"] == "RUNNING" and wanted(job)
        ]

    return slurm_cluster.wait_until(candidates)[0]


def cancel_one(cluster, wanted):
    job = running_job(cluster, wanted)
    cluster.ask("scancel", job["JobId"])
    return job


@pytest.fixture(scope="module")
def submitted(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    config = MINIMAL.replace("device: cpu", "device: [cpu, gpu:first, gpu:v100-32gb]")
    config += SLURM.replace("{", "{constraint: fast&new, max_runtime: 15, ")
    write(folder, {"study.yaml": config + f"scenarios: {SCRIPT}\nresults: {folder / 'out'}\n"})
    words = [SNAKEMAKE, "--profile", eager_profile(folder), "--configfile", folder / "study.yaml"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(words, cwd=ROOT, env=cluster.env, stdout=log, stderr=log) as workflow,
    ):
        cancelled = cancel_one(cluster, lambda job: job["Partition"] == "cpu")
    assert workflow.returncode == 0, (folder / "log").read_text()
    return Results(folder / "out"), cancelled, cluster.jobs()


def test_jobs_go_to_their_partitions_with_their_gpus(submitted):
    _, _, jobs = submitted
    requests = {
        (job["Partition"], job.get("TresPerJob", "").removeprefix("gres:").removeprefix("gres/")) for job in jobs
    }
    assert requests == {("cpu", ""), ("gpu", "gpu:first:1"), ("gpu", "gpu:v100-32gb:1")}
    assert {job["Features"] for job in jobs} == {"fast&new"}
    assert all(job["Comment"].startswith(("rule_run", "rule_diagnose")) for job in jobs)


def test_a_cancelled_job_is_resubmitted_with_more(submitted):
    _, cancelled, jobs = submitted
    tries = [
        (job["JobState"], job["MinMemoryNode"], job["TimeLimit"])
        for job in jobs
        if job["Comment"] == cancelled["Comment"]
    ]
    assert tries == [("CANCELLED", "1500M", "00:10:00"), ("COMPLETED", "3000M", "00:15:00")]


def test_a_dummy_gpu_is_unusable_and_never_becomes_a_cpu_run(submitted):
    results, _, _ = submitted
    for device in ("gpu:first", "gpu:v100-32gb"):
        rows = results.rows(device=device)
        assert (set(rows.outcome), set(rows.digest)) == ({"skipped"}, {""})
        assert all(
            "SLURM gave this job a GPU, but TensorFlow cannot use it. Likely cause:" in reason for reason in rows.reason
        )
    assert results.script("c19")["status"] == "partly_checked"


def test_cpu_results_equal_a_local_study(submitted, tmp_path):
    results, _, jobs = submitted
    local, rows = check(tmp_path, SCRIPT), results.rows(device="cpu")
    assert dict(zip(rows.run_id, rows.digest, strict=True)) == dict(
        zip(local.runs.run_id, local.runs.digest, strict=True)
    )
    assert results.faults("c19") == local.faults("c19") != []
    assert set(rows.slurm_job) <= {job["JobId"] for job in jobs}
    assert all("CUDA_VISIBLE_DEVICES=-1" in flags for flags in rows["flags"])


@pytest.mark.parametrize(
    ("config", "key", "said"),
    [
        ("slurm: {constraint: slow, mem_mb: 100}", "slurm.constraint", "Invalid feature specification"),
        ("slurm: {cpu_partition: cpu, gpu_partition: gpus}", "slurm.gpu_partition", "Invalid partition name"),
        ("slurm: {mem_mb: 99000}", "slurm.mem_mb", "SLURM refuses a cpu job with --mem=99000"),
        ("slurm: {runtime: 61}", "slurm.runtime", "the partition allows 60 minutes"),
        ("matrix: {device: 'gpu:h100'}", "matrix.device", "Requested node configuration is not available"),
    ],
)
def test_a_refused_submission_ends_at_once_with_the_key(cluster, submitted, tmp_path, config, key, said):
    results = check(tmp_path, SCRIPT, "--profile", "slurm", config=config, env=cluster.env)
    assert (results.process.returncode, results.folder.exists()) == (2, False)
    assert all(part in results.process.stderr for part in ("study.yaml:1", said, f"Change `{key}`"))


def test_a_lost_job_leaves_a_marked_gap_that_the_same_command_fills_despite_preemption(cluster, submitted, tmp_path):
    config = MINIMAL.replace("device: cpu", "device: [cpu, gpu]") + SLURM.replace(
        "{", "{gres: 'gpu:{model}:1', extra: --constraint=fast, "
    )
    write(tmp_path, {"study.yaml": config + NO_CONTROL})
    words = [
        GRADSLEUTH,
        "check",
        SCRIPT,
        "--config",
        "study.yaml",
        "--out",
        "out",
        "--profile",
        eager_profile(tmp_path, retries=0),
        "--",
        "--token=dummy-7391",  # Its value must reach the jobs, and no file.
    ]
    with subprocess.Popen(words, cwd=tmp_path, env=cluster.env, stdout=subprocess.DEVNULL) as workflow:
        lost = cancel_one(cluster, lambda job: job["Partition"] == "gpu")
    gap = Results(tmp_path / "out")
    assert lost["TresPerNode"].endswith("gpu:1") and lost["Features"] == "fast"
    assert (workflow.returncode, gap.faults("c19")) == (1, [("wrong_gradient", "custom_gradient", 9)])
    assert set(gap.rows(device="gpu").outcome) == {"missing"}
    assert "its job was lost" in (gap.folder / "report.html").read_text()
    assert not any(b"dummy-7391" in file.read_bytes() for file in gap.folder.rglob("*") if file.is_file())
    before = {job["JobId"] for job in cluster.jobs()}
    with subprocess.Popen(words, cwd=tmp_path, env=cluster.env, stdout=subprocess.DEVNULL) as workflow:
        preempted = running_job(cluster, lambda job: job["Partition"] == "gpu")
        cluster.ask("sbatch", "--partition=urgent", "--cpus-per-task=4", "--mem=100", "-o", "/dev/null", "--wrap=true")
    again = [job for job in cluster.jobs() if job["JobId"] not in before and job["Partition"] != "urgent"]
    tries = [(job["JobState"], job["MinMemoryNode"]) for job in again if job["Comment"] == preempted["Comment"]]
    assert (workflow.returncode, tries) == (1, [("PREEMPTED", "1500M"), ("COMPLETED", "1500M")])
    assert {job["Partition"] for job in again if "across" not in job["Comment"]} == {"gpu"}
    assert set(Results(tmp_path / "out").rows(device="gpu").outcome) == {"skipped"}


def checked_on(cluster, folder, *scripts, slurm=SLURM):
    write(folder, {"twin.py": SCRIPT.read_bytes()})
    profile = eager_profile(folder, retries=0)
    results = check(folder, *scripts, "--profile", profile, config=MINIMAL + slurm + NO_CONTROL, env=cluster.env)
    assert (results.process.returncode, {script["status"] for script in results.scripts}) == (1, {"checked"})
    return results


@pytest.mark.large
def test_jobs_past_a_submit_limit_wait_and_spend_no_retry(tmp_path):
    needs(slurm_cluster.available("slurmdbd", "mariadbd"), "root, and Debian's slurmdbd and mariadb-server")
    with slurm_cluster.running(accounting=True) as cluster:
        cluster.ask("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=1")
        results = checked_on(cluster, tmp_path, SCRIPT, "twin.py")
    assert "QOSMaxSubmitJobPerUserLimit" in (results.folder / "gradsleuth-data" / "snakemake.log").read_text()


@pytest.mark.large
def test_max_jobs_limits_the_queue(cluster, tmp_path):
    checked_on(cluster, tmp_path, SCRIPT, "twin.py", slurm=SLURM.replace("{", "{max_jobs: 1, "))
    jobs = sorted((job["SubmitTime"], job["EndTime"]) for job in cluster.jobs() if str(tmp_path) in job["WorkDir"])
    assert jobs[1:] and all(end <= start for (_, end), (start, _) in itertools.pairwise(jobs))


@pytest.mark.large
def test_a_job_that_slurm_has_forgotten_is_judged_by_its_output(tmp_path):
    needs(slurm_cluster.available(), "root, and Debian's slurm-wlm and munge")
    with slurm_cluster.running(memory=2) as cluster:  # The plugin then asks `sacct`, which fails without accounting.
        checked_on(cluster, tmp_path, SCRIPT)
