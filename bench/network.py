#!/usr/bin/env python3
"""Trains on two hosts with a slow link between them: averaging against DDP, and through cuts of the link.

The hosts are network namespaces of this machine, with one worker each, so it needs root and iproute2.
WORK_DIR has been through stage 4.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from race import processor

from ballast.storage.events import EVENTS_FILE, METRICS_FILE, read_records
from ballast.storage.tensors import load_tensors, tensors_digest

_DEVICE, _SUBNET, _PORT = "wire", "192.0.2", 29500  # a subnet for documentation, which only they can reach
_SHORT_DEADLINE = 4  # seconds; workers wait three times as long for each other


@dataclass(frozen=True)
class Hosts:
    """Two network namespaces, joined by one link and by nothing else."""

    names: tuple[str, str]

    def limit(self, megabits: int) -> None:
        """Limits the link's rate in each direction."""
        bucket = f"rate {megabits}mbit burst {max(64, megabits)}kb latency 50ms"
        for name in self.names:
            _run(f"tc -n {name} qdisc replace dev {_DEVICE} root tbf {bucket}")

    def cut(self, seconds: float) -> None:
        """Takes the link down for that long."""
        _run(f"ip -n {self.names[1]} link set {_DEVICE} down")
        time.sleep(seconds)
        _run(f"ip -n {self.names[1]} link set {_DEVICE} up")

    @contextmanager
    def running(self, command: list[str]) -> Iterator[list[subprocess.Popen[bytes]]]:
        """Starts a command on both, as the two nodes of a job."""
        with ExitStack() as stack:
            nodes = []
            for rank, name in enumerate(self.names):
                place = {"BALLAST_NODE": f"{rank}/2@{_SUBNET}.1:{_PORT}", "GLOO_SOCKET_IFNAME": _DEVICE}
                env = os.environ | place | {"OMP_NUM_THREADS": "1"}
                inside = ["ip", "netns", "exec", name, *command]
                nodes.append(
                    stack.enter_context(subprocess.Popen(inside, env=env, stdout=subprocess.DEVNULL))
                )
                stack.callback(nodes[-1].kill)
            yield nodes


@contextmanager
def two_hosts() -> Iterator[Hosts]:
    first, second = names = f"ballast-{os.getpid()}-0", f"ballast-{os.getpid()}-1"
    with ExitStack() as stack:
        for name in names:
            _run(f"ip netns add {name}")
            stack.callback(_run, f"ip netns delete {name}")
        _run(f"ip link add name {_DEVICE} netns {first} type veth peer name {_DEVICE} netns {second}")
        for number, name in enumerate(names, start=1):
            _run(f"ip -n {name} address add {_SUBNET}.{number}/24 dev {_DEVICE}")
            _run(f"ip -n {name} link set {_DEVICE} up")
            _run(f"ip -n {name} link set lo up")
        yield Hosts(names)


@dataclass(frozen=True)
class Trials:
    """Runs of stage 6 that share their data and their settings."""

    hosts: Hosts
    data: Path
    yaml: Path
    overrides: str
    exp: Path

    def train(self, overrides: str = "", cut_seconds: float = 0) -> None:
        """Trains afresh. With `cut_seconds`, the link is down for that long once stage 6 is under way."""
        shutil.rmtree(self.exp, ignore_errors=True)
        command = [sys.executable, "-m", "ballast", "step", "train", f"--config-yaml={self.yaml}"]
        command += [f"--set={self.overrides} {overrides} parallel.warm_share=0"]
        command += map(
            str, [self.data / "train_clean", self.data / "dev_clean", self.data / "lang", self.exp]
        )
        subprocess.run([*command, "--phase=warm"], check=True, stdout=subprocess.DEVNULL)
        with self.hosts.running([*command, "--phase=parallel", "--workers=2"]) as nodes:
            while cut_seconds and not self.count("dev") and nodes[0].poll() is None:
                time.sleep(0.02)
            if cut_seconds:
                self.hosts.cut(cut_seconds)
                if self.count("final"):
                    sys.exit("the run was over before the cut; give it more epochs.")
            if any(statuses := [node.wait() for node in nodes]):
                sys.exit(f"the hosts ended with the statuses {statuses}.")

    def count(self, kind: str) -> int:
        return sum(event["kind"] == kind for event in read_records(self.exp / EVENTS_FILE))

    def speed(self) -> float:
        """Returns the last run's median of seconds of audio a second."""
        lines = read_records(self.exp / METRICS_FILE)
        return float(statistics.median(line["audio_seconds_per_second"] for line in lines))

    def weights(self) -> str:
        return tensors_digest(load_tensors(self.exp / "final/model.safetensors"))


def compare_methods(trials: Trials, rates: list[int]) -> Iterator[str]:
    yield "| Link, Mbit/s | Averaging, times real time | DDP | Ratio |\n|---|---|---|---|"
    for megabits in rates:
        trials.hosts.limit(megabits)
        speeds = []
        for overrides in ("", "parallel.method=ddp"):
            trials.train(overrides)
            speeds.append(trials.speed())
        yield f"| {megabits:,} | {speeds[0]:.0f} | {speeds[1]:.0f} | {speeds[0] / speeds[1]:.2f} |"


def cut_the_link(trials: Trials, megabits: int, cuts: list[float]) -> Iterator[str]:
    trials.hosts.limit(megabits)
    trials.train()
    calm = trials.weights()
    for seconds in cuts:
        trials.train(f"parallel.deadline_seconds={_SHORT_DEADLINE}", seconds)
        if trials.weights() != calm:
            sys.exit(f"after a cut of {seconds:g} s, the weights differ from those of an undisturbed run.")
        yield f"A cut of {seconds:g} s: {trials.count('restart')} restarts, and the same final weights"


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, metavar="WORK_DIR")
    parser.add_argument("config_yaml", type=Path, metavar="CONFIG_YAML")
    parser.add_argument("--set", default="", help="changes to the configuration")
    parser.add_argument("--megabits", type=int, nargs="+", default=[100, 1000], help="cuts take the last")
    cuts = f"in seconds; one of over {3 * _SHORT_DEADLINE} outlasts the workers' patience"
    parser.add_argument("--cuts", type=float, nargs="+", default=[3, 20], help=cuts)
    parser.add_argument("--only", choices=["speed", "cuts"])
    args = parser.parse_args()
    print(processor(), end="\n\n", flush=True)
    with two_hosts() as hosts, tempfile.TemporaryDirectory(dir=args.work_dir, prefix="bench-") as scratch:
        trials = Trials(hosts, args.work_dir / "data", args.config_yaml, args.set, Path(scratch, "exp"))
        for line in compare_methods(trials, args.megabits) if args.only != "cuts" else ():
            print(line, flush=True)
        for line in cut_the_link(trials, args.megabits[-1], args.cuts) if args.only != "speed" else ():
            print(line, flush=True)


if __name__ == "__main__":
    main()
