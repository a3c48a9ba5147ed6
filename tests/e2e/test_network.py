"""A run reaches its own servers and no other. The only other server here is the test's own."""

import contextlib
import os
import select
import socket

import pytest

from tests import jobs
from tests.support import MINIMAL, NO_CONTROL, check, write, write_scenario

START = "import os, socket, subprocess, sys\nPORT = int(os.environ['PORT'])\n"
POST = "socket.create_connection(('localhost', PORT)).sendall(b'row')"
OUTSIDE = {
    "posts": POST,
    "database": "client = socket.socket(socket.AF_UNIX); client.connect(os.environ['DATABASE'])",
}
IN_A_SUBPROCESS = {"starts_python": f"subprocess.run([sys.executable, '-c', {START + POST!r}], check=True)"}
DOES_WITHOUT = {
    "optional": f"""
import contextlib
with contextlib.suppress(OSError): {POST}
with contextlib.suppress(OSError): socket.socket(type=socket.SOCK_DGRAM).sendto(b'metric', ('127.0.0.1', PORT))
""",
    "own_servers": """
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(('localhost', server.getsockname()[1])).sendall(b'x')
assert server.accept()[0].recv(1) == b'x'
unix = socket.socket(socket.AF_UNIX); unix.bind('own.sock'); unix.listen()
socket.socket(socket.AF_UNIX).connect('own.sock')
datagrams = socket.socket(type=socket.SOCK_DGRAM); datagrams.bind(('127.0.0.1', 0))
socket.socket(type=socket.SOCK_DGRAM).sendto(b'y', datagrams.getsockname())
assert datagrams.recv(1) == b'y'
""",
}


class Servers(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.tcp = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.udp = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.udp.bind(self.tcp.getsockname())
        self.unix = self.enter_context(socket.socket(socket.AF_UNIX))
        self.unix.bind(str(folder / "db.sock"))
        self.unix.listen()
        self.variables = {"PORT": str(self.tcp.getsockname()[1]), "DATABASE": self.unix.getsockname()}

    def reached(self):
        return {name for name in ("tcp", "udp", "unix") if select.select([getattr(self, name)], [], [], 0)[0]}


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


def run(top, servers, scripts, kernel, config=""):
    write_scenario(top / "s", {name: START + text for name, text in scripts.items()})
    return jobs.run(top, "s", config=f"start: cold\n{config}", machine=("user", kernel), **servers.variables)


@pytest.mark.parametrize("kernel", ["overlay", "old_overlay", "landlock", "bare"])
def test_a_script_that_needs_a_server_is_told_the_host_and_the_flag(tmp_path, servers, kernel):
    scripts = OUTSIDE | DOES_WITHOUT | (IN_A_SUBPROCESS if kernel in ("overlay", "landlock") else {})
    runs = run(tmp_path, servers, scripts, kernel, "confine: off" if kernel == "bare" else "").runs
    assert servers.reached() == set()
    for name in scripts.keys() - DOES_WITHOUT.keys():
        host = servers.variables["DATABASE"] if name == "database" else f"127.0.0.1:{servers.variables['PORT']}"
        assert runs[name].reason.startswith("gradsleuth kept the script from reaching")
        assert host in runs[name].reason and "--network" in runs[name].reason
    assert {name: runs[name].reason for name in DOES_WITHOUT} == dict.fromkeys(DOES_WITHOUT, "")
    assert any("needs --network" in line for line in runs["optional"].left_out)
    assert not any("needs --network" in line for line in runs["own_servers"].left_out)
    assert any("off the network" in line for line in runs["own_servers"].left_out) == (kernel == "bare")


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_the_flag_lets_it_through_and_reuses_no_run(tmp_path, servers, kernel):
    scripts = OUTSIDE | {"optional": DOES_WITHOUT["optional"]}
    run(tmp_path, servers, scripts, kernel)
    done = run(tmp_path, servers, scripts, kernel, "network: on")
    assert ({one.outcome for one in done.runs.values()}, done.outcome.reused) == ({"ok"}, 0)
    assert servers.reached() == {"tcp", "udp", "unix"}


@pytest.mark.slow
def test_both_flags_reach_the_run_through_the_whole_command(tmp_path, servers):
    write(tmp_path, {"src/train.py": f"{START}{POST}; open('log.txt', 'w')"})
    config, variables = MINIMAL + NO_CONTROL + "start: cold\nrepeats: 1", os.environ | servers.variables
    check(tmp_path, "src/train.py", "--network", "--unconfined", config=config, env=variables)
    assert (servers.reached(), (tmp_path / "log.txt").exists()) == ({"tcp"}, True)


def test_a_host_is_named_as_the_script_names_it(tmp_path, servers):
    """With this flag the look-up fails at once, and asks no name server."""
    scripts = {"looks_up": "socket.getaddrinfo('tracker.invalid', 443, flags=socket.AI_NUMERICHOST)"}
    assert "reaching tracker.invalid. " in run(tmp_path, servers, scripts, "overlay").runs["looks_up"].reason


def test_a_run_that_lacked_a_download_is_done_again(tmp_path, servers):
    scripts = {"downloads": f"os.path.exists(os.path.expanduser('~/.cache/data')) or {POST}"}
    assert run(tmp_path, servers, scripts, "overlay").runs["downloads"].outcome == "error"
    write(tmp_path, {"home/.cache/data": ""})
    assert run(tmp_path, servers, scripts, "overlay").runs["downloads"].outcome == "ok"


def test_trackers_are_offline_unless_the_network_is_allowed(tmp_path, servers):
    scripts = {"tracks": "print(*map(os.environ.get, ['WANDB_MODE', 'NEPTUNE_MODE', 'CLEARML_OFFLINE_MODE']))"}
    assert run(tmp_path, servers, scripts, "overlay").runs["tracks"].output == "disabled offline 1\n"
    assert run(tmp_path, servers, scripts, "overlay", "network: on").runs["tracks"].output == "None None None\n"
