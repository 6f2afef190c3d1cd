"""Turns slurm.py's options into sbatch's, by the rules of conf/slurm.conf, which has the form of Kaldi's."""

import difflib
import math
import os
import re
import shlex
import subprocess
from pathlib import Path

from run import usage_error

RULES = {
    ("gpu", "*"): ["--gres=gpu:$0"],
    ("gpu", "0"): [],
    ("mem", "*"): ["--mem=$0"],
    ("num_threads", "*"): ["--cpus-per-task=$0"],
    ("time", "*"): ["--time=$0"],
    ("warning", "*"): ["--signal=B:USR1@$0"],
    ("after", "*"): ["--dependency=afterok:$0", "--kill-on-invalid-dep=yes"],
    ("after", ""): [],
}
CORES_PER_GPU = 4  # for the step itself, the threads that load batches, and NCCL's
OWN_OPTIONS = {"nodes", "gpus_per_node", "max_jobs_run", "config", "detach"}
LEAST = {"gpu": 0, "gpus_per_node": 1, "nodes": 1, "num_threads": 1, "max_jobs_run": 1, "warning": 1}


class Request:
    """The resources that slurm.py's options ask for, with the defaults and rules of the site's file."""

    def __init__(self, given: dict[str, str]) -> None:
        usual = Path(os.environ.get("BALLAST_RECIPE_DIR", ""), "conf/slurm.conf")
        self.file = Path(given.get("config", usual))
        self._command, self._rules, self._options = ["sbatch"], dict(RULES), {"warning": "120", "gpu": "0"}
        if "config" in given or self.file.exists():
            self._read_file()
        self._options |= given
        self._check_options()
        self.detaches = self._options.get("detach") == "true"

        gpus, most, nodes = (int(self._options.get(name, 0)) for name in ("gpu", "gpus_per_node", "nodes"))
        if "gpu" not in given and most:
            gpus = most * (nodes or 1)
        # One $cuda_cmd serves all stages, and a stage with one worker has no use for a second node.
        self.nodes = min(nodes, gpus or nodes) or (math.ceil(gpus / most) if gpus and most else 1)
        self._gpus_per_node = math.ceil(gpus / self.nodes)
        if most and self._gpus_per_node > most:
            usage_error(f"{gpus} GPUs do not fit on {nodes} nodes with {most} each; raise --nodes.")

    def sbatch(self, jobs: int) -> list[str]:
        """Returns the sbatch command with its flags, for `jobs` numbered copies.

        Of two flags the later counts, so the site's come after ours, and the caller's after those.
        """
        gpus = self._gpus_per_node
        cores_each = cores_per_gpu() if gpus else None
        options = {"gpu": "", "num_threads": str(max(1, gpus * (cores_each or 1)))} | self._options
        options["gpu"] = str(gpus)
        if self._rules["gpu", "*"] is RULES["gpu", "*"] and not cores_each:
            options["gpu"] = "0"
        if "BALLAST_RESUMABLE" not in os.environ:  # the signal would only cut other jobs short
            del options["warning"]
        flags = [self._command[0], "--requeue", *self._command[1:]]
        for name, value in options.items():
            if name not in OWN_OPTIONS:
                rule = self._rules.get((name, value), self._rules.get((name, "*")))
                if rule is None:
                    usage_error(f"{self.file} has no rule for --{name.replace('_', '-')} {value}; add one.")
                flags += [flag.replace("$0", value) for flag in rule]
        if jobs > 1:
            flags.append(f"--array=0-{jobs - 1}%{options.get('max_jobs_run', jobs)}")
        return [*flags, "--export=ALL", f"--nodes={self.nodes}", "--ntasks-per-node=1"]

    def _read_file(self) -> None:
        try:
            lines = self.file.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            usage_error(f"cannot read {self.file} as UTF-8 text ({error}).")
        for number, line in enumerate(lines, start=1):
            try:
                self._take(shlex.split(line, comments=True))
            except ValueError:
                forms = "'command sbatch FLAGS', 'option NAME=VALUE FLAGS' or 'default NAME=VALUE'"
                usage_error(f"{self.file}:{number} should be {forms}.")

    def _take(self, words: list[str]) -> None:
        match words:
            case []:
                pass
            case ["command", program, *flags] if not program.startswith("-"):
                self._command = [program, *flags]
            case ["option", setting, *flags] if pair := re.fullmatch(r"([\w-]+)=(\S+)", setting):
                self._rules[pair[1].replace("-", "_"), pair[2]] = flags
            case ["default", setting] if pair := re.fullmatch(r"([\w-]+)=(\S+)", setting):
                self._options[pair[1].replace("-", "_")] = pair[2]
            case _:
                raise ValueError(words)

    def _check_options(self) -> None:
        known = OWN_OPTIONS | {name for name, _ in self._rules}
        for name, value in self._options.items():
            flag = f"--{name.replace('_', '-')}"
            if name not in known:
                nearest = difflib.get_close_matches(name, known, n=1)
                fix = (
                    f"did you mean --{nearest[0].replace('_', '-')}?"
                    if nearest
                    else f"define it in {self.file}."
                )
                usage_error(f"unknown option {flag}; {fix}")
            if name in LEAST and not (value.isdecimal() and int(value) >= LEAST[name]):
                usage_error(f"{flag} takes a whole number of {LEAST[name]} or more, not '{value}'.")
            if name == "detach" and value not in ("true", "false"):
                usage_error(f"{flag} takes true or false, not '{value}'.")


def cores_per_gpu() -> int | None:
    """Returns the cores to ask for with each GPU, which every node has; or None if sinfo lists no GPU."""
    command = ["sinfo", "--all", "--noheader", "--exact", "--format=%c %G"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return CORES_PER_GPU
    shares = []
    for line in done.stdout.splitlines():  # such as "64 gpu:a100:4(S:0-1),shard:16"
        counts = re.findall(r"[ ,]gpu(?::[^:,(]+)*?(?::(\d+))?(?![^,(\s])", line)
        if gpus := sum(int(count or 1) for count in counts):  # the count is optional
            shares.append(int(line.split()[0].rstrip("+")) // gpus)
    return max(1, min(CORES_PER_GPU, *shares)) if shares else None
