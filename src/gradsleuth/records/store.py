"""Append-only shards of finished work, which survive a kill at any moment.

Each writer has files of its own, so nothing is ever appended after a torn record.
`*.jsonl` holds one record per line, with a checksum.
`*.tensors` holds blobs, each after a line "KEY LENGTH"; a blob is a sequence of arrays in
NumPy's `.npy` format.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import uuid
import zlib
from pathlib import Path
from typing import IO, Iterator

_CHECKSUM = re.compile(rb',"crc":"([0-9a-f]{8})"}\n')
_CHECKSUM_BYTES = 19


def write_atomically(path: Path, text: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(text if isinstance(text, bytes) else text.encode("utf-8", "backslashreplace"))
        partial.replace(path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            partial.unlink()


def whole_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as lines:
        yield from (line for line in lines if line.endswith(b"\n"))


def stored_lines(folder: Path, kind: str) -> Iterator[tuple[str, bytes]]:
    """Each record's key and JSON, oldest shard first. Records start with their key."""
    for shard in sorted(folder.glob(f"*.{kind}.jsonl")):
        for line in whole_lines(shard):
            record = _verified(line)
            if record and record.startswith(b'{"key":"'):
                yield key_of(record), record


def _verified(line: bytes) -> bytes | None:
    checksum = _CHECKSUM.fullmatch(line[-_CHECKSUM_BYTES:])
    if checksum:
        record = line[:-_CHECKSUM_BYTES] + b"}"
        return record if zlib.crc32(record) == int(checksum[1], 16) else None
    try:  # The first release wrote none.
        return None if "crc" in json.loads(line) else as_unicode(line)
    except (ValueError, TypeError):
        return None


def as_unicode(record: bytes) -> bytes:
    """Python's JSON may hold lone surrogates, from file names that are not UTF-8. Other parsers refuse them."""
    if b"\\ud" not in record:
        return record
    return json.dumps(json.loads(record), ensure_ascii=False, separators=(",", ":")).encode("utf-8", "replace")


def key_of(line: bytes) -> str:
    return line[8 : line.index(b'"', 8)].decode()


def write_blob(stream: IO[bytes], key: str, blob: bytes) -> None:
    stream.write(f"{key} {len(blob)}\n".encode() + blob)
    stream.flush()


def index_blobs(path: Path, start: int = 0) -> Iterator[tuple[str, int, int]]:
    """The key, offset and length of each whole blob."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        stream.seek(start)
        while True:
            header = stream.readline(100)
            words = header.split()
            if len(words) != 2 or not header.endswith(b"\n") or not words[1].isdigit():
                return
            offset, length = stream.tell(), int(words[1])
            if offset + length > size:
                return
            yield words[0].decode("ascii", "replace"), offset, length
            stream.seek(offset + length)


def read_blob(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(offset)
        return stream.read(length)


class Blobs:
    """Finds the blobs in a folder of shards."""

    def __init__(self, folder: Path) -> None:
        self.places: dict[str, tuple[Path, int, int]] = {}
        self._folder = folder
        self._indexed: dict[Path, int] = {}  # How many bytes of each shard.
        self.find_new()

    def find_new(self) -> None:
        """Threads may call it side by side: a blob is in `places` before its bytes count as indexed."""
        for path in self._folder.glob("*.tensors"):
            for key, offset, length in index_blobs(path, self._indexed.get(path, 0)):
                self.places[key] = path, offset, length
                self._indexed[path] = offset + length

    def get(self, key: str) -> bytes | None:
        return read_blob(*self.places[key]) if key in self.places else None


class ShardWriter:
    def __init__(self, folder: Path, kind: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # The number orders the shards, so that a retried run replaces the earlier try.
        numbers = [int(name[:6]) for name in os.listdir(folder) if name[:6].isdigit()]
        name = f"{max(numbers, default=-1) + 1:06d}-{uuid.uuid4().hex[:8]}"
        self._records = folder / f"{name}.{kind}.jsonl"
        self._tensors = folder / f"{name}.tensors"
        self.earlier_blobs = Blobs(folder)
        self._own_blobs: set[str] = set()

    def add_blobs(self, source: Path) -> list[str]:
        """Copy a run's blobs, except those that are stored already. Gives the keys of all."""
        blobs = list(index_blobs(source))
        for key, offset, length in blobs:
            if key not in self._own_blobs and key not in self.earlier_blobs.places:
                with self._tensors.open("ab") as stream:
                    write_blob(stream, key, read_blob(source, offset, length))
                self._own_blobs.add(key)
        return sorted({key for key, _, _ in blobs})

    def add_record(self, line: str) -> None:
        record = as_unicode(line.encode())
        with self._records.open("ab") as stream:
            stream.write(record[:-1] + b',"crc":"%08x"}\n' % zlib.crc32(record))
