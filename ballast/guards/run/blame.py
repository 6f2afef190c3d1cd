"""Names the layer that has changed the most between a restore point and an alarm."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ballast.guards.run.alarms import Alarm
from ballast.guards.step.layers import LayerNorms, LayerWatch
from ballast.guards.step.tracing import Origin, owner_of

_WEIGHT_RATIO = 3.0
_GRADIENT_RATIO = 3.0
_TINY = 1e-12


def blame_layer(alarm: Alarm, then: LayerNorms, of_workers: Sequence[LayerNorms]) -> Alarm:
    """Adds that layer to the alarm, unless the alarm names one already or blames the rate.

    Damage may lie in one worker's copy of the model alone, so the worker that has changed the most counts.
    """
    if alarm.module or alarm.highest_rate is not None:
        return alarm
    now = max(of_workers, key=lambda norms: max(_changes(then, norms).values()))
    weight, gradient = _changed_weight(then, now), _grown_gradient(then, now)
    origin = gradient or weight if alarm.cause.is_slow else weight or gradient
    return replace(alarm, evidence=f"{alarm.evidence}; {origin}", module=origin.module) if origin else alarm


def has_leapt(layers: LayerWatch) -> bool:
    """Returns whether a weight's norm has changed severalfold since one of the last two restore points.

    The last may have been taken after the leap, and before the loss could show it.
    """
    now, points = layers.norms(), (layers.state.inspected, layers.state.earlier)
    return any(_changed_weight(LayerNorms(then, {}), now) for then in points)


def _changes(then: LayerNorms, now: LayerNorms) -> dict[str, float]:
    """Returns by what factor each weight's norm has grown or shrunk."""
    # Adding 0.1 keeps a bias that started at zero from seeming to have grown without bound.
    ratios = {name: (norm + 0.1) / (then.weights.get(name, norm) + 0.1) for name, norm in now.weights.items()}
    return {name: max(ratio, 1 / ratio) if ratio > 0 else 1.0 for name, ratio in ratios.items()}


def _changed_weight(then: LayerNorms, now: LayerNorms) -> Origin | None:
    changes = _changes(then, now)
    name = max(changes, key=changes.__getitem__)
    if changes[name] <= _WEIGHT_RATIO:
        return None
    return Origin(
        owner_of(name), f"the norm of {name} went from {then.weights[name]:.3g} to {now.weights[name]:.3g}"
    )


def _grown_gradient(then: LayerNorms, now: LayerNorms) -> Origin | None:
    growth = {
        name: math.log((norm + _TINY) / then.gradients[name])
        for name, norm in now.gradients.items()
        if then.gradients.get(name, 0) > _TINY
    }
    most = max(growth.values(), default=0)
    if most < math.log(_GRADIENT_RATIO):
        return None
    # Every layer below the cause inherits its gradient, so the cause is the last that grew about as much.
    name = [name for name in growth if growth[name] >= 0.75 * most][-1]
    return Origin(
        owner_of(name),
        f"the gradient of {name} went from {then.gradients[name]:.2g} to {now.gradients[name]:.2g}",
    )
