"""Names the layer that has changed the most between a restore point and an alarm."""

import math
from dataclasses import replace

from ballast.guards.run.alarms import Alarm
from ballast.guards.step.layers import LayerNorms
from ballast.guards.step.tracing import Origin, owner_of

_WEIGHT_RATIO = 3.0
_GRADIENT_RATIO = 3.0
_TINY = 1e-12


def blame_layer(alarm: Alarm, then: LayerNorms, now: LayerNorms) -> Alarm:
    """Adds that layer to the alarm, unless the alarm names one already or blames the rate."""
    if alarm.module or alarm.highest_rate is not None:
        return alarm
    weight, gradient = _changed_weight(then, now), _grown_gradient(then, now)
    origin = gradient or weight if alarm.cause.is_slow else weight or gradient
    return replace(alarm, evidence=f"{alarm.evidence}; {origin}", module=origin.module) if origin else alarm


def _changed_weight(then: LayerNorms, now: LayerNorms) -> Origin | None:
    # Adding 0.1 keeps a bias that started at zero from seeming to have grown without bound.
    ratios = {name: (norm + 0.1) / (then.weights[name] + 0.1) for name, norm in now.weights.items()}
    name = max(ratios, key=lambda name: abs(math.log(ratios[name])) if ratios[name] > 0 else 0)
    if not abs(math.log(ratios[name])) > math.log(_WEIGHT_RATIO):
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
