"""A real Slurm of two nodes on loopback, run from a private folder. Tests never use a site's cluster."""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from ballast.parallel.nodes import free_port
from support import run, wait_until

PATH = f"{os.environ['PATH']}:/usr/sbin"
CONFIG = """
ClusterName=ballast
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={root}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={root}
SlurmdSpoolDir={root}/%n
SlurmctldPidFile={root}/controller.pid
SlurmdPidFile={root}/%n.pid
SlurmctldLogFile={root}/controller.log
SlurmdLogFile={root}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} {resources} RealMemory=4000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} {resources} RealMemory=4000
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=other Nodes=n2
PartitionName=closed Nodes=n1,n2 State=DOWN
"""


def is_installed():
    return all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged", "sbatch"))


def queue(*options, fields="%i"):
    return run("squeue", "--noheader", f"--format={fields}", *options).stdout.splitlines()


def empty_queue():
    if jobs := queue(fields="%F"):
        subprocess.run(["scancel", *jobs], capture_output=True)
    wait_until(lambda: not queue())


@contextmanager
def cluster(with_gpus=False):
    """Sets SLURM_CONF, which points all of Slurm's commands at it. Its GPUs are only names."""
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, ExitStack() as stack:
        root = Path(name)

        def start(program, *args):
            log = stack.enter_context((root / "daemons.log").open("ab"))
            command = [shutil.which(program, path=PATH), *args]
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        (root / "munge.key").write_bytes(secrets.token_bytes(128))
        (root / "munge.key").chmod(0o600)
        root.chmod(0o755)
        files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        start("munged", "--foreground", f"--socket={root}/munge.socket", *files)
        wait_until((root / "munge.socket").exists)
        host, ports = socket.gethostname().split(".")[0], [free_port() for _ in range(3)]
        resources = "CPUs=8 Gres=gpu:1" if with_gpus else "CPUs=2"
        (root / "gres.conf").write_text("Name=gpu File=/dev/null\n" * with_gpus)
        (root / "slurm.conf").write_text(
            CONFIG.format(root=root, user=getpass.getuser(), host=host, ports=ports, resources=resources)
            + "GresTypes=gpu\n" * with_gpus
        )
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(root / "slurm.conf"))
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            (root / node).mkdir()
            start("slurmd", "-D", "-N", node)
        states = ["sinfo", "--noheader", "--partition=main", "--format=%t %D"]
        wait_until(lambda: subprocess.run(states, capture_output=True, text=True).stdout == "idle 2\n")
        stack.callback(empty_queue)
        yield
