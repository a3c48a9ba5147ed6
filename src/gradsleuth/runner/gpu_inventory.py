"""NVIDIA's cards, without TensorFlow: which there are, which CUDA shows, and who may use one."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

_CARD = re.compile(r"GPU (\d+): (.*) \(UUID: (\S+)\)")
_INSTANCE = re.compile(r"\s+MIG (\S+)\s+Device\s+\d+: \(UUID: (\S+)\)")
_MAKERS_WORDS = ("nvidia", "tesla")  # Drivers differ in whether a name has them.
# In a process of its own, because CUDA does not survive a fork.
_ASK_THE_DRIVER = """
import ctypes, uuid
cuda, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
identify = getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid)
cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
for device in range(count.value):
    identify(raw, device) or print(uuid.UUID(bytes=raw.raw))
"""


@dataclass(frozen=True)
class Card:
    """A whole card, or one MIG instance, which has the index of its card."""

    index: str
    uuid: str
    model: str

    def is_model(self, wanted: str) -> bool:
        """Each word must be whole words of the name: `a10` is no A100, and `rtx2080ti` is an RTX 2080 Ti."""
        words = _words(self.model)
        runs = {"".join(words[start:end]) for start, end in itertools.combinations(range(len(words) + 1), 2)}
        return all(word in runs or word in _MAKERS_WORDS for word in _words(wanted))

    def is_named(self, name: str) -> bool:
        """CUDA takes any unique start of a UUID."""
        return name == self.index if name.isdigit() else len(name) > 4 and self.uuid.startswith(name)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def parse(listing: str) -> list[Card]:
    """Reads `nvidia-smi -L`. A card that is split can be used only through its instances."""
    found: list[Card] = []
    whole = None
    for line in listing.splitlines():
        card, instance = _CARD.match(line), _INSTANCE.match(line)
        if card:
            whole = Card(card[1], card[3], card[2])
            found.append(whole)
        elif instance and whole:
            found = [other for other in found if other is not whole]
            found.append(Card(whole.index, instance[2], f"{whole.model} MIG {instance[1]}"))
    return found


def installed() -> list[Card]:
    return parse(_output("nvidia-smi", "-L"))


def shown_by_the_driver() -> list[str]:
    """The UUIDs, without their prefix, of the devices that a CUDA program would see."""
    return _output(sys.executable, "-I", "-c", _ASK_THE_DRIVER).split()


def select(cards: list[Card], allowed: str | None, ask_driver: Callable[[], list[str]]) -> list[Card]:
    """Those that this value of CUDA_VISIBLE_DEVICES shows, in its order.

    CUDA numbers the cards fastest first and nvidia-smi by their bus, so the driver says what an index means.
    """
    if allowed is None or not cards:
        return cards
    names = [name.strip() for name in allowed.split(",")]
    by_driver = [card for uuid in ask_driver() for card in cards if card.uuid.endswith(uuid)] if names[0] else []
    named = (next((card for card in cards if card.is_named(name)), None) for name in names)
    return by_driver or list(filter(None, itertools.takewhile(bool, named)))  # A bad name ends the list.


def visible() -> list[Card]:
    return select(installed(), os.environ.get("CUDA_VISIBLE_DEVICES"), shown_by_the_driver)


def are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def may_exist() -> bool:
    """False only where importing TensorFlow to look for a GPU would be a waste."""
    device_files = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, ROCm, WSL
    named = "CUDA_VISIBLE_DEVICES" in os.environ
    return not are_hidden() and (sys.platform != "linux" or named or any(map(os.path.exists, device_files)))


def are_at_hand() -> bool:
    """Also where the driver is loaded and `nvidia-smi` is missing or broken, as in some containers."""
    return bool(visible()) if installed() else os.path.exists("/dev/nvidiactl") and not are_hidden()


def driver_version() -> str:
    listing = _output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return "".join(re.findall(r"(?m)^\d[\d.]*$", listing)[:1])


@functools.lru_cache(maxsize=None)
def _version_of(path: str) -> str:
    library, number = ctypes.CDLL(path), ctypes.c_int()
    if "cudnn" in os.path.basename(path):
        version = library.cudnnGetVersion()
        major, rest = divmod(version, 10000 if version >= 90000 else 1000)
        return f"{major}.{rest // 100}.{rest % 100}"
    library.cudaRuntimeGetVersion(ctypes.byref(number))
    return f"{number.value // 1000}.{number.value % 1000 // 10}"


def loaded_libraries() -> dict[str, str]:
    """The versions of CUDA and cuDNN in this process. TensorFlow's own build information may lack them."""
    found = {}
    for name, file in (("cuda", "libcudart"), ("cudnn", "libcudnn")):
        with contextlib.suppress(OSError, AttributeError):
            path = re.search(rf"(?m)/.*/{file}\.so[.\d]*$", Path("/proc/self/maps").read_text(errors="replace"))
            found.update({name: _version_of(path[0])} if path else {})
    return found


def _open_lock(card: Card) -> int:
    """For writing, which an exclusive lock needs on NFS, and so for every user."""
    path = Path(tempfile.gettempdir(), f"gradsleuth-card-{'-'.join(_words(card.uuid))}.lock")
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)  # Linux refuses O_CREAT on another user's file in /tmp.
    os.fchmod(descriptor, 0o666)
    return descriptor


@contextlib.contextmanager
def claim(cards: list[Card]) -> Iterator[Card]:
    """Wait for a card that no other gradsleuth job on this machine is using."""
    while True:
        for card in cards:
            descriptor = _open_lock(card)
            try:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield card
                return
            finally:
                os.close(descriptor)
        time.sleep(0.2)
