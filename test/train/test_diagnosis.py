import pytest

from ballast.config.schema import Config
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.step.results import Fault
from ballast.train.recovery.diagnosis import likely_cause


@pytest.mark.parametrize(("fault", "is_memory"), [(Fault.MEMORY, True), (Fault.LOSS, False)])
def test_the_diagnosis_follows_the_fault_and_not_the_words(fault, is_memory):
    words = "the utterance 'a lack of memory' fails" if fault is Fault.LOSS else "steps fail"
    diagnosis = likely_cause(
        Alarm(Cause.FAILING, words, 0, fault=fault), Config(), 0.001, rate_was_tried=True
    )
    assert ("not even one utterance fits" in diagnosis) == is_memory
