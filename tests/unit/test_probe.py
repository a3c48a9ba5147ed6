import io
import os
from pathlib import Path

from gradsleuth.backends.tensorflow.capture.sites import Sites
from gradsleuth.backends.tensorflow.hooks.seeding import mix
from gradsleuth.records import store


def test_a_shard_cut_at_any_byte_keeps_its_whole_records(tmp_path):
    lines = b'{"key":"a","x":1}\n{"key":"b","x":2}\n'
    blobs = io.BytesIO()
    store.write_blob(blobs, "a", b"one\n")
    first = blobs.tell()
    store.write_blob(blobs, "b", b"two")
    for cut in range(len(lines)):
        (tmp_path / "0.runs.jsonl").write_bytes(lines[:cut])
        assert [key for key, _ in store.stored_lines(tmp_path, "runs")] == ["a"] * (cut >= len(lines) / 2)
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
