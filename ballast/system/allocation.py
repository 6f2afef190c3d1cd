"""What a cluster's scheduler has given this job, by the variables that it sets."""

import os

_SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")  # lists of ids, of which 0 is one
_NO_DEVICE = ("", "-1", "NoDevFiles")


def gpu_grant() -> str | None:
    """Returns the variable that says this job was given a GPU, as NAME=VALUE, or None."""
    for name in (*_SLURM_GPUS, "CUDA_VISIBLE_DEVICES"):
        if os.environ.get(name, "") not in _NO_DEVICE:
            return f"{name}={os.environ[name]}"
    count = os.environ.get("SLURM_GPUS_ON_NODE") or "0"
    return f"SLURM_GPUS_ON_NODE={count}" if count != "0" else None


def was_given_no_gpu() -> bool:
    """Returns whether this is a Slurm job without a GPU, which may still see those of other jobs.

    Slurm unsets CUDA_VISIBLE_DEVICES for it, and not every cluster hides the devices themselves.
    """
    return "SLURM_JOB_ID" in os.environ and gpu_grant() is None
