"""The supervisor, on curves with the noise of small batches."""

import copy
import math
import random

import pytest

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.detectors import Failures, History, StepStats
from ballast.guards.run.rate import RateControl
from ballast.guards.run.supervisor import Supervisor


def healthy(step):
    """Blank only, on a plateau, and then learning."""
    learned = 1 - math.exp(-max(0, step - 300) / 150)
    return {"loss": 0.2 + 3.8 * (1 - learned) + 30 * 0.8**step, "grad_norm": 2.0, "emission": learned}


def first_alarm(curve, seed, steps=3000):
    supervisor, noise = Supervisor(History(unit=4.6)), random.Random(seed)
    for step in range(steps):
        if supervisor.restore_point_is_due():
            supervisor.add_restore_point(step)
        numbers = {key: value * noise.lognormvariate(0, 0.3) for key, value in curve(step).items()}
        if alarm := supervisor.observe(
            StepStats(True, **{"update_size": 0.02, "rate": 0.003} | numbers), print
        ):
            return alarm.cause, supervisor.choices(alarm)[0].step
    return None


@pytest.mark.parametrize("seed", range(5))
def test_the_blank_phase_and_noise_raise_no_alarm(seed):
    assert first_alarm(healthy, seed) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("cause", "change", "latest"),
    [
        ("spike", lambda since: {"loss": 3}, 1500),
        ("climb", lambda since: {"loss": 0.2 + since / 500}, 1550),
        ("creep", lambda since: {"grad_norm": 2 * 1.01**since}, 1600),
        ("collapse", lambda since: {"loss": 0.6, "emission": 0}, 1500),
    ],
)
def test_each_trouble_is_named_and_traced_to_its_onset(cause, change, latest, seed):
    found, point = first_alarm(lambda s: healthy(s) | (change(s - 1500) if s >= 1500 else {}), seed)
    assert found == cause
    assert 1300 <= point <= latest


@pytest.mark.parametrize(("grad_norm", "cause"), [(0, "failing"), (2, None)])
def test_steps_without_a_gradient_do_not_excuse_the_failures_between_them(grad_norm, cause):
    failures, failed = Failures(), StepStats(False, 1e29, 0, 0, 0.003, trouble="a diverging loss")
    readings = [StepStats(True, 0, grad_norm, 0, 0.003), failed] * 5
    *_, alarm = (failures.observe(reading, 100 + ahead, patience=5) for ahead, reading in enumerate(readings))
    assert (alarm and alarm.cause) == cause
    assert not alarm or alarm.onset < 100


def test_large_updates_are_traced_to_where_they_grew_large():
    assert first_alarm(lambda s: {"loss": 3, "grad_norm": 2, "update_size": 0.04}, 0, 1000) is None
    assert first_alarm(lambda s: {"loss": 3, "grad_norm": 2, "update_size": 0.2}, 0, 400) == ("rate", 0)
    assert first_alarm(lambda s: {"loss": 3, "grad_norm": 2, "update_size": s / 6000}, 0) == ("rate", 250)


def after_a_blowup(rate, change):
    """Steps fail from the 300th. Returns the step that the run goes back to, and the rate that it ends on."""
    supervisor, states, alarm = Supervisor(History(unit=4.6)), {}, None
    for step in range(310):
        if supervisor.restore_point_is_due():
            supervisor.add_restore_point(step)
            states[step] = copy.deepcopy(supervisor)
        reading = StepStats(True, 4 * 0.995**step, 2, change(step), rate(step))
        if step >= 300:
            reading = StepStats(False, math.nan, 0, 0, rate(step), trouble="a loss that is not finite")
        if alarm := supervisor.observe(reading, print):
            break
    assert alarm.cause == "failing"
    key = supervisor.choices(alarm)[0].step
    supervisor.lower_rate(alarm)
    supervisor.rewind(states[key])
    for step in range(key, 1000):
        assert not supervisor.observe(StepStats(True, 4 * 0.995**step, 2, 0.01, rate(step)), print)
    return key, rate(999) * supervisor.rate_factor(rate(999))


def warm_up(step):
    return 0.02 * min(1, (step + 1) / 500)


def test_a_blowup_in_a_warm_up_with_large_updates_lowers_the_rate_for_good():
    step, peak = after_a_blowup(warm_up, lambda step: 4 * warm_up(step))
    assert step <= 150
    assert peak == pytest.approx(0.015 / 4)


@pytest.mark.parametrize(
    ("rate", "change"),
    [
        (warm_up, warm_up),
        (warm_up, lambda step: 0.01 if step < 285 else 0.06),
        (lambda _: 0.02, lambda _: 0.05),
    ],
    ids=["small updates", "updates that the trouble enlarges", "a rate that the run has long borne"],
)
def test_any_other_blowup_is_taken_for_a_one_off(rate, change):
    assert after_a_blowup(rate, change) == (250, 0.02)


@pytest.mark.parametrize(
    ("causes", "share"),
    [(["spike"], 1 / 2), (["creep"], 1 / 2), (["climb"], 1 / 4), (["climb", "climb"], 1 / 8)],
)
def test_a_first_climb_quarters_the_rate_and_other_trouble_halves_it(causes, share):
    supervisor = Supervisor(History(unit=4.6))
    start = copy.deepcopy(supervisor)
    for cause in causes:
        supervisor.observe(StepStats(True, 3, 2, 0.01, 0.004), print)
        supervisor.lower_rate(Alarm(Cause(cause), "", onset=0))
        supervisor.rewind(start)
    assert supervisor.rate.highest(0) == pytest.approx(0.004 * share)


@pytest.mark.parametrize(("ages", "held_until"), [([1000] * 6, 1050), ([1000, 1100, 1400], 2200)])
def test_only_trouble_at_a_rate_that_has_risen_again_lengthens_the_wait(ages, held_until):
    rate = RateControl(peak=1.0)
    for age in ages:
        rate.cut(age, Cause.FAILING)
    assert rate.held_until == held_until
