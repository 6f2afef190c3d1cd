"""Words for what the guards found: the likely cause with the setting to change, and the summary of a run."""

from collections.abc import Mapping

from ballast.config.schema import Config
from ballast.guards.run.detectors import Alarm
from ballast.guards.step.passes import FAULTS

_TALLY = {
    "rollback": "rollbacks",
    "skip": "steps skipped",
    "redone": "steps redone without some utterances",
    "quarantine": "utterances quarantined",
    "precision": "steps redone in fp32",
    "memory": "steps split for memory",
    "exclude_worker": "workers left out of an average",
    "reject_round": "rounds rejected",
    "clipped": "gradients clipped",
    "capped": "updates capped",
}
_CHECK_TRANSCRIPTS = (
    "transcripts that do not belong to their audio; listen to a few utterances beside their text"
)


def likely_cause(alarm: Alarm, config: Config, lowest_rate: float, rate_was_tried: bool) -> str:
    """`lowest_rate` is the peak rate as the guards have left it."""
    lr, model = config.optim.lr, f"{alarm.module or 'the model'} in model.class={config.model.class_name}"
    if alarm.cause == "unguarded":
        return "nothing watched this run; set guards.enabled=true"
    if alarm.cause == "rate_too_low":
        return (
            f"the updates barely move the weights; raise optim.lr from {lr:g}, for a start to {30 * lr:.2g}"
        )
    if alarm.cause == "unlike_dev":
        return f"it fits the training set, so it has too little data or there are {_CHECK_TRANSCRIPTS}"
    if alarm.cause == "not_learning":
        if rate_was_tried:
            return (
                f"it was no better at optim.lr={lowest_rate:.2g}, so the likely cause is {_CHECK_TRANSCRIPTS}"
            )
        return f"the likely cause is too few train.epochs, the wrong optim.lr, or {_CHECK_TRANSCRIPTS}"
    if FAULTS["memory"] in alarm.evidence:
        return "not even one utterance fits; free the device, shrink the model, or cut the utterances shorter"
    if alarm.cause == "quarantine":
        return f"so many cannot all be bad data; run the audit (--stage 4), or look at {model}"
    precision = " or train.precision=fp32" * (config.train.precision != "fp32")
    if not rate_was_tried:
        return f"it fails before any update, so the rate is not the cause; look at {model}{precision}"
    if alarm.cause == "rounds":
        return f"lower parallel.period or optim.lr, raise parallel.warm_share, or look at {model}"
    if alarm.cause in ("broken", "failing", "dev"):
        return (
            f"a lower rate did not help, so look at {model}; or try optim.lr={lowest_rate / 2:.2g}{precision}"
        )
    return f"set optim.lr={lowest_rate / 2:.2g}{precision}, or look at {model}"


def summarise(tally: Mapping[str, int], steps: int) -> str:
    counts = [f"{what}: {tally[key]}" for key, what in _TALLY.items() if tally.get(key)]
    return f"the guards in {steps} steps: {'; '.join(counts) or 'nothing to do'}"
