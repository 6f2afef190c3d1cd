import pytest

from ballast.config.schema import Config
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.step.results import Fault
from ballast.train.recovery.diagnosis import likely_cause


@pytest.mark.parametrize(("fault", "is_memory"), [(Fault.MEMORY, True), (Fault.LOSS, False)])
def test_the_diagnosis_follows_the_fault_and_not_the_words(fault, is_memory):
    words = "the utterance 'a lack of memory' fails" if fault is Fault.LOSS else "steps fail"
    diagnosis = likely_cause(Alarm(Cause.FAILING, words, 0, fault=fault), Config(), 0.001)
    assert ("not even one utterance fits" in diagnosis) == is_memory


@pytest.mark.parametrize(
    ("lowest_rate", "advice"),
    [
        (None, "the rate is not the cause"),
        (0.0005, "the guards cut optim.lr from 0.001 to 0.0005; try optim.lr=0.00013"),
        (0.000002, "the guards cut optim.lr from 0.001 to 2e-06 in vain, so the rate is hardly the cause"),
    ],
)
def test_the_diagnosis_accounts_for_the_rates_that_the_guards_tried(lowest_rate, advice):
    assert advice in likely_cause(Alarm(Cause.SPIKE, "", 0), Config(), lowest_rate)
