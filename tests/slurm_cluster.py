"""A private one-node SLURM on the loopback interface, with two dummy GPUs. `urgent` preempts the other partitions."""

import contextlib
import os
import secrets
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
MinJobAge={memory}
KillWait=5
ReturnToService=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:first:1,gpu:v100-32gb:1 Features=fast,new
PartitionName=cpu Nodes={host} Default=YES MaxTime=60 State=UP
PartitionName=gpu Nodes={host} State=UP
PartitionName=urgent Nodes={host} PriorityTier=10 State=UP
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
"""
_ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStoragePass={home}/munge.socket
AccountingStorageEnforce=limits,qos
"""
_DATABASE_DAEMON = """\
AuthInfo=socket={home}/munge.socket
CommunicationParameters=NoInAddrAny
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={port}
SlurmUser=root
PidFile={home}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
StorageUser=slurm
StoragePass={password}
"""


def available(*more):
    return os.geteuid() == 0 and all(
        shutil.which(name, path=SEARCHED) for name in ("slurmctld", "slurmd", "sbatch", "munged", *more)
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


def _start_accounting(cluster, home, start):
    values = {"home": home, "port": _free_port(), "database_port": _free_port(), "password": secrets.token_hex(12)}
    own = "--no-defaults", "--user=root", f"--datadir={home}/database", "--innodb-log-file-size=16M"
    cluster.ask("mariadb-install-db", *own)
    start(
        "mariadbd", *own, f"--socket={home}/db.socket", "--bind-address=127.0.0.1", f"--port={values['database_port']}"
    )
    grant = f"grant all on slurm_acct_db.* to slurm@'127.0.0.1' identified by '{values['password']}'; select 1"
    wait_until(lambda: cluster.ask("mariadb", "--no-defaults", "-S", f"{home}/db.socket", "-e", grant))
    (home / "slurmdbd.conf").touch(0o600)
    (home / "slurmdbd.conf").write_text(_DATABASE_DAEMON.format(**values))
    with (home / "slurm.conf").open("a") as config:
        config.write(_ACCOUNTING.format(**values))
    start("slurmdbd", "-D")
    wait_until(lambda: cluster.ask("sacctmgr", "-n", "list", "qos"))


@contextlib.contextmanager
def running(accounting=False, memory=3600):
    """Limits need `accounting`. `memory` is the seconds for which SLURM knows a job that has ended."""
    # munged needs a short socket path, under folders that everyone may enter.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name, contextlib.ExitStack() as daemons:
        home = Path(name)
        home.chmod(0o755)
        cluster = Cluster(home)
        for folder in ("bin", "state", "spool"):
            (home / folder).mkdir()
        (home / "slurm.conf").write_text(
            _CONFIG.format(
                host=socket.gethostname().partition(".")[0],
                home=home,
                ports=[_free_port(), _free_port()],
                memory=memory,
            )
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
        if accounting:
            _start_accounting(cluster, home, start)
        start("slurmctld", "-D")
        wait_until(lambda: "UP" in cluster.ask("scontrol", "ping"))
        start("slurmd", "-D")
        wait_until(lambda: cluster.ask("sinfo", "-h", "-p", "cpu", "-o", "%T").strip() == "idle")
        try:
            yield cluster
        finally:
            cluster.ask("scancel", "--user=root")
            wait_until(lambda: not cluster.ask("squeue", "-h"))
