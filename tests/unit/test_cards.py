"""Cards, on output in the formats of NVIDIA's MIG user guide."""

import fcntl
import os
import threading

import pytest

from gradsleuth.runner import gpu_inventory
from gradsleuth.runner.gpu_inventory import Card

LISTING = """\
GPU 0: Tesla V100-SXM2-32GB (UUID: GPU-0a1b2c3d-0000-4000-8000-000000000000)
GPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-1a1b2c3d-1111-4000-8000-000000000000)
  MIG 3g.40gb     Device  0: (UUID: MIG-2a1b2c3d-2222-5000-8000-000000000000)
  MIG 1g.10gb     Device  1: (UUID: MIG-3a1b2c3d-3333-5000-8000-000000000000)
GPU 2: A100-PCIE-40GB (UUID: GPU-4a1b2c3d-4444-4000-8000-000000000000)
  MIG 1g.5gb Device 0: (UUID: MIG-GPU-4a1b2c3d-4444-4000-8000-000000000000/7/0)
"""
CARDS = V100, LARGE, SMALL, OLD = gpu_inventory.parse(LISTING)


def test_a_split_card_is_listed_as_its_instances():
    assert [card.model for card in CARDS] == [
        "Tesla V100-SXM2-32GB",
        "NVIDIA A100-SXM4-80GB MIG 3g.40gb",
        "NVIDIA A100-SXM4-80GB MIG 1g.10gb",
        "A100-PCIE-40GB MIG 1g.5gb",
    ]
    assert (
        gpu_inventory.parse("No devices found.\n")
        == gpu_inventory.parse("Failed to initialize NVML: Unknown Error\n")
        == []
    )


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        (None, CARDS),
        ("", []),
        ("-1", []),
        (SMALL.uuid, [SMALL]),
        (OLD.uuid, [OLD]),
        ("GPU-0a1b", [V100]),
        ("1, 0", [LARGE, V100]),
        ("0,7,1", [V100]),
    ],
)
def test_cuda_visible_devices(allowed, expected):
    assert gpu_inventory.select(CARDS, allowed, list) == expected


def test_the_driver_says_what_an_index_means():
    assert gpu_inventory.select(CARDS, "0", lambda: [LARGE.uuid.removeprefix("MIG-")]) == [LARGE]


@pytest.mark.parametrize(
    ("wanted", "model", "other"),
    [
        ("a10", "NVIDIA A10", "NVIDIA A100-SXM4-80GB"),
        ("l4", "NVIDIA L4", "NVIDIA L40S"),
        ("a40", "NVIDIA A40", "NVIDIA RTX A4000"),
        ("a100_80gb", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-40GB"),
        ("nvidia_a100", "A100-PCIE-40GB", "NVIDIA A10"),
        ("rtx2080ti", "NVIDIA GeForce RTX 2080 Ti", "NVIDIA GeForce RTX 2080"),
        ("tesla_v100-sxm2-32gb", V100.model, "Tesla V100S-PCIE-32GB"),
        ("1g.10gb", SMALL.model, LARGE.model),
    ],
)
def test_a_model_is_matched_by_whole_words(wanted, model, other):
    assert [Card("0", "", name).is_model(wanted) for name in (model, other)] == [True, False]


def test_local_jobs_never_share_a_card(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    claimed = []

    def third_job():
        with gpu_inventory.claim([V100, OLD]) as card:
            claimed.append(card)

    waiting = threading.Thread(target=third_job)
    with gpu_inventory.claim([V100, OLD]) as first:
        with gpu_inventory.claim([V100, OLD]) as second:
            waiting.start()
            waiting.join(0.5)
            assert (first, second, claimed) == (V100, OLD, [])
        waiting.join()
    assert claimed == [second]


def test_the_lock_is_one_that_nfs_and_other_users_can_take(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for _ in ("made", "found"):
        descriptor = gpu_inventory._open_lock(V100)
        fcntl.lockf(descriptor, fcntl.LOCK_EX)  # What NFS makes of `flock`. It refuses a read-only descriptor.
        assert os.fstat(descriptor).st_mode & 0o777 == 0o666
        os.close(descriptor)
