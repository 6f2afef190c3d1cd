"""The drills in which a recurrent net diverges. They keep the recipe's data, epochs and batches."""

from ballast.drills.result import DrillResult, compare
from ballast.drills.setup import DrillSetup
from ballast.storage.events import EventKind

_SCHEDULE = "train.freeze=[] optim.name=adamw optim.weight_decay=0 optim.warmup_share=0.3 optim.decay=linear"
_RNN = f"model.class=rnn model.options={{dim: 128, layers: 4, frontend_channels: 16}} {_SCHEDULE}"


def late_blowup(setup: DrillSetup) -> DrillResult:
    """Runs the drill in which the peak learning rate is far too high.

    The net trains through the warm-up, and then its states overflow.
    """
    net, rate, fault = f"{_RNN} model.options.ceiling=null", 0.002, 0.02
    if setup.config().model.class_name == "basecaller":  # a model for spectra cannot read raw signal
        net, rate, fault = f"model.options.cell=relu {_SCHEDULE}", 0.01, 0.3
    clean, unguarded, guarded = setup.three_runs(f"{net} optim.lr={rate}", f"optim.lr={fault}")
    # Until the trouble shows, the warm-up raises the rate as it would without guards.
    since = min((event["step"] for event in guarded.of_kind(EventKind.ROLLBACK)), default=0)
    peak = max((line["lr"] for line in guarded.metrics if line["step"] > since), default=0)
    expected = {
        "there was no rollback": bool(guarded.of_kind(EventKind.ROLLBACK)),
        "the rate was not lowered": peak < 0.75 * fault,
    }
    return compare(clean, unguarded, guarded, guarded.rollbacks(), expected)


def creeping_gradients(setup: DrillSetup) -> DrillResult:
    """Runs the drill in which the recurrent gain drifts past 1, so that the gradients grow slowly.

    The model's `ceiling` bounds its states, but not its gradients.
    """
    clean, unguarded, guarded = setup.three_runs(f"{_RNN} optim.lr=0.004", "model.options.gain=4")
    named = [event for event in guarded.of_kind(EventKind.ROLLBACK) if "module" in event]
    expected = {
        "no rollback named a layer": bool(named),
        "no incident holds the history": any("incident" in event for event in named),
    }
    largest = max((line["grad_norm"] or 0 for line in unguarded.metrics), default=0)
    notes = [f"without guards, the gradient's norm reached {largest:.2g}", *guarded.rollbacks()]
    return compare(clean, unguarded, guarded, notes, expected)
