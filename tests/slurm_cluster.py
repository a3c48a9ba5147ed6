"""A private one-node SLURM on the loopback interface, with `cpu` and `gpu` partitions and two dummy GPUs."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SEARCHED = f"{os.environ['PATH']}:/usr/sbin"

_CONFIG = """\
ClusterName=gradsleuth
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MinJobAge=3600
KillWait=5
ReturnToService=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:first:1,gpu:v100-32gb:1 Features=fast,new
PartitionName=cpu Nodes={host} Default=YES MaxTime=60 State=UP
PartitionName=gpu Nodes={host} State=UP
"""


def available():
    return os.geteuid() == 0 and all(
        shutil.which(name, path=SEARCHED) for name in ("slurmctld", "slurmd", "sbatch", "munged")
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    def __init__(self, home):
        self.env = os.environ | {"SLURM_CONF": f"{home}/slurm.conf", "PATH": f"{home}/bin:{SEARCHED}"}

    def ask(self, *words):
        return subprocess.run(words, env=self.env, capture_output=True, text=True).stdout

    def jobs(self):
        """What SLURM recorded of each job."""
        lines = self.ask("scontrol", "show", "job", "--oneliner").splitlines()
        return [
            dict(word.split("=", 1) for word in line.split() if "=" in word)
            for line in lines
            if line.startswith("JobId")
        ]


@contextlib.contextmanager
def running():
    # munged needs a short socket path, under folders that everyone may enter.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name, contextlib.ExitStack() as daemons:
        home = Path(name)
        home.chmod(0o755)
        cluster = Cluster(home)
        for folder in ("bin", "state", "spool"):
            (home / folder).mkdir()
        (home / "slurm.conf").write_text(
            _CONFIG.format(host=socket.gethostname().partition(".")[0], home=home, ports=[_free_port(), _free_port()])
        )
        # SLURM sets CUDA_VISIBLE_DEVICES only for character devices.
        (home / "gpu0").symlink_to("/dev/null")
        (home / "gpu1").symlink_to("/dev/zero")
        (home / "gres.conf").write_text(
            f"Name=gpu Type=first File={home}/gpu0\nName=gpu Type=v100-32gb File={home}/gpu1\n"
        )
        # Snakemake drops SLURM_CONF before it calls srun inside a job.
        (home / "bin" / "srun").write_text(
            f'#!/bin/sh\nSLURM_CONF={home}/slurm.conf exec {shutil.which("srun")} "$@"\n'
        )
        (home / "bin" / "srun").chmod(0o755)

        def start(*words):
            log = daemons.enter_context((home / f"{words[0]}.log").open("wb"))
            daemon = daemons.enter_context(
                subprocess.Popen(words, env=cluster.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )
            daemons.callback(daemon.terminate)

        cluster.ask("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = {
            "key-file": "munge.key",
            "socket": "munge.socket",
            "pid-file": "munged.pid",
            "seed-file": "munged.seed",
        }
        start("munged", "--foreground", *(f"--{option}={home}/{file}" for option, file in files.items()))
        wait_until((home / "munge.socket").exists)
        start("slurmctld", "-D")
        wait_until(lambda: "UP" in cluster.ask("scontrol", "ping"))
        start("slurmd", "-D")
        wait_until(lambda: cluster.ask("sinfo", "-h", "-p", "cpu", "-o", "%T").strip() == "idle")
        try:
            yield cluster
        finally:
            cluster.ask("scancel", "--user=root")
            wait_until(lambda: not cluster.ask("squeue", "-h"))
