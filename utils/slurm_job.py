"""What slurm.py runs inside a job: the command on each node, and a return to the queue when time runs out."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

from run import BAD_INPUT, GAVE_UP, STOP_SIGNALS, STOPPED, Job, Runner

IN_DETACHED_JOB = "BALLAST_IN_DETACHED_JOB"
MOST_REQUEUES = 1000
STRAGGLER_SECONDS = 60  # for the other nodes, once one has ended


class NodeRunner(Runner):
    """A runner inside a Slurm job. On several nodes, it starts the command once on each, through srun."""

    def __init__(self, nodes: int) -> None:
        super().__init__(keep_log=int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0)
        self._nodes = nodes
        if nodes > 1:
            self.stop_signal = signal.SIGUSR1  # srun passes this on, but answers SIGTERM with SIGKILL

    def command(self, job: Job) -> list[str]:
        if self._nodes == 1:
            return super().command(job)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        # A batch script runs on the job's first node, which Slurm may know by another name than DNS does.
        node = os.environ["SLURMD_NODENAME"]
        described = subprocess.run(["scontrol", "show", "node", node], capture_output=True, text=True).stdout
        host = next(iter(re.findall(r"NodeAddr=(\S+)", described)), node)
        place = f'export BALLAST_NODE="$SLURM_NODEID"/{self._nodes}@{shlex.quote(host)}:{port}'
        cores = os.environ.get("SLURM_CPUS_PER_TASK", "1")
        spread = [f"--nodes={self._nodes}", f"--ntasks={self._nodes}", f"--cpus-per-task={cores}"]
        ending = [f"--wait={STRAGGLER_SECONDS}", "--kill-on-bad-exit=0"]
        shell = ["bash", "-c", f'{place}; exec "$@"', "bash", *super().command(job)]
        return ["srun", "--export=ALL", *spread, *ending, *shell]

    def status(self, code: int) -> int:
        # srun reports the highest status, which may be that of a node that the signal met too early.
        is_stopped = self._nodes > 1 and self.is_stopping and code not in (BAD_INPUT, GAVE_UP)
        return STOPPED if is_stopped else super().status(code)


def status_path(folder: Path, job_id: str, index: int) -> Path:
    """Returns the file in which a task leaves its exit status for slurm.py."""
    return folder / f"{job_id}.{index}.status"


def main() -> int:
    plan, index = json.load(sys.stdin), int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))
    own_id = os.environ["SLURM_JOB_ID"]
    path = status_path(Path(plan["folder"]), os.environ.get("SLURM_ARRAY_JOB_ID", own_id), index)
    path.unlink(missing_ok=True)
    if plan["detached"]:
        os.environ[IN_DETACHED_JOB] = "1"
    # A detached command runs once, and spans the nodes when it calls slurm.py itself.
    runner, heard = NodeRunner(1 if plan["detached"] else plan["nodes"]), []

    def stop(number: int, _frame: object) -> None:
        heard.append(number)
        runner.stop()

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    log, script = plan["jobs"][index]
    status = runner.run(Job(Path(log), script, index))
    if not plan["detached"]:
        draft = path.with_suffix(".draft")
        draft.write_text(str(status))
        draft.replace(path)
    # SIGTERM means that Slurm is ending the job, and has decided for itself whether to queue it again.
    is_out_of_time = set(heard) == {signal.SIGUSR1} and "BALLAST_RESUMABLE" in os.environ
    if status == STOPPED and is_out_of_time and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < MOST_REQUEUES:
        subprocess.run(["scontrol", "requeue", own_id])
    return status


if __name__ == "__main__":
    sys.exit(main())
