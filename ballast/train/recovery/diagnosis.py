"""Words for what the guards found: the likely cause with the setting to change, and the summary of a run."""

from collections.abc import Mapping

from ballast.config.schema import Config
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.step.results import Fault
from ballast.train.state.run_state import Action

_TALLY = {
    Action.ROLLBACK: "rollbacks",
    Action.UNDO: "responses undone",
    Action.SKIP: "steps skipped",
    Action.REDONE: "steps redone without some utterances",
    Action.QUARANTINE: "utterances quarantined",
    Action.PRECISION: "steps redone in fp32",
    Action.MEMORY: "steps split for memory",
    Action.EXCLUDE_WORKER: "workers left out of an average",
    Action.REJECT_ROUND: "rounds rejected",
    Action.CLIPPED: "gradients clipped",
    Action.CAPPED: "updates capped",
}
_CHECK_TRANSCRIPTS = (
    "transcripts that do not belong to their audio; listen to a few utterances beside their text"
)


def likely_cause(alarm: Alarm, config: Config, lowest_rate: float | None) -> str:
    """Returns the likely cause of an alarm, with the setting to change.

    `lowest_rate` is the lowest peak rate that the guards have tried, or None if they never cut it.
    """
    lr, model = config.optim.lr, f"{alarm.module or 'the model'} in model.class={config.model.class_name}"
    if alarm.cause is Cause.UNGUARDED:
        return "nothing watched this run; set guards.enabled=true"
    if alarm.cause is Cause.RATE_TOO_LOW:
        return (
            f"the updates barely move the weights; raise optim.lr from {lr:g}, for a start to {30 * lr:.2g}"
        )
    if alarm.cause is Cause.UNLIKE_DEV:
        return f"it fits the training set, so it has too little data or there are {_CHECK_TRANSCRIPTS}"
    if alarm.cause is Cause.NOT_LEARNING:
        if lowest_rate is not None:
            return (
                f"it was no better at optim.lr={lowest_rate:.2g}, so the likely cause is {_CHECK_TRANSCRIPTS}"
            )
        return f"the likely cause is too few train.epochs, the wrong optim.lr, or {_CHECK_TRANSCRIPTS}"
    if alarm.fault is Fault.MEMORY:
        return "not even one utterance fits; free the device, shrink the model, or cut the utterances shorter"
    if alarm.cause is Cause.QUARANTINE:
        return f"so many cannot all be bad data; run the audit (--stage 4), or look at {model}"
    precision = "" if config.train.precision == "fp32" else " or train.precision=fp32"
    if lowest_rate is None:
        return f"it fails before any update, so the rate is not the cause; look at {model}{precision}"
    tried = f"the guards cut optim.lr from {lr:g} to {lowest_rate:.2g}"
    if alarm.cause is Cause.ROUNDS:
        return f"{tried} in vain; lower parallel.period, raise parallel.warm_share, or look at {model}"
    if lowest_rate > lr / 4:  # too small a cut to clear the rate
        return f"{tried}; try optim.lr={lowest_rate / 4:.2g}{precision}, or look at {model}"
    other = "" if config.train.precision == "fp32" else ", or set train.precision=fp32"
    return f"{tried} in vain, so the rate is hardly the cause; look at {model}{other}"


def summarise(tally: Mapping[Action, int], steps: int) -> str:
    """Returns one line about all that the guards did."""
    counts = [f"{what}: {tally[key]}" for key, what in _TALLY.items() if tally.get(key)]
    return f"the guards in {steps} steps: {'; '.join(counts) or 'nothing to do'}"
