import io
import os
from pathlib import Path

import pytest

from gradsleuth.backends.tensorflow.capture.sites import Sites
from gradsleuth.backends.tensorflow.hooks.seeding import mix
from gradsleuth.records import store

RECORDS = ['{"key":"a","x":1}', '{"key":"b","x":2}']


def written_shard(folder):
    writer = store.ShardWriter(folder, "runs")
    for record in RECORDS:
        writer.add_record(record)
    (shard,) = folder.glob("*.runs.jsonl")
    return shard


def records_in(folder):
    return [line.decode().strip() for _, line in store.stored_lines(folder, "runs")]


@pytest.mark.parametrize("with_checksums", [True, False])
def test_a_shard_cut_at_any_byte_keeps_its_whole_records(tmp_path, with_checksums):
    shard = written_shard(tmp_path)
    lines = shard.read_bytes() if with_checksums else "".join(f"{record}\n" for record in RECORDS).encode()
    for cut in range(len(lines) + 1):
        shard.write_bytes(lines[:cut])
        assert records_in(tmp_path) == RECORDS[: lines[:cut].count(b"\n")]


def test_a_changed_value_loses_its_record_and_no_other(tmp_path):
    shard = written_shard(tmp_path)
    lines = shard.read_bytes()
    for place in range(len(RECORDS[0]) - 1):
        shard.write_bytes(lines[:place] + b"7" + lines[place + 1 :])
        assert records_in(tmp_path) == RECORDS[1:]


def test_blobs_cut_at_any_byte_keep_the_whole_ones(tmp_path):
    blobs = io.BytesIO()
    store.write_blob(blobs, "a", b"one\n")
    first = blobs.tell()
    store.write_blob(blobs, "b", b"two")
    for cut in range(blobs.tell()):
        (tmp_path / "0.tensors").write_bytes(blobs.getvalue()[:cut])
        assert (store.Blobs(tmp_path).get("a"), store.Blobs(tmp_path).get("b")) == (
            b"one\n" if cut >= first else None,
            None,
        )


def test_seeds_are_mixed_as_format_1_says():
    assert mix(0, 1234) == 121543227
    assert len({mix(axis, own) for axis in range(30) for own in range(30)}) == 900


def test_only_the_users_own_files_are_sites(tmp_path):
    """A script in a home folder has Python itself below it."""
    home = Path(os.__file__).parents[2]
    sites = Sites(tmp_path, tmp_path / "copy", home)
    assert (
        sites.user_file(str(home / "net" / "layers.py"))
        == sites.user_file(str(tmp_path / "copy/net/layers.py"))
        == "net/layers.py"
    )
    others = [
        os.__file__,
        home / "env/lib/site-packages/keras/layer.py",
        home / "__autograph_generated_file1a2b3c4d.py",
        "<string>",
    ]
    assert [sites.user_file(str(path)) for path in others] == [None] * 4
