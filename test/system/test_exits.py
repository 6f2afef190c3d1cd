import signal

import pytest

from ballast.system import exits


@pytest.mark.parametrize(
    ("kills", "words"),
    [
        ((3, 3), "SIGKILL"),
        ((3, 4), "SIGKILL, most likely for lack of memory"),
        ((None, None), "SIGKILL, perhaps for lack of memory"),
    ],
)
def test_a_kill_is_put_down_to_memory_only_if_the_kernel_may_have_made_it(monkeypatch, kills, words):
    monkeypatch.setattr(exits, "_kills_for_memory", iter(kills).__next__)
    assert exits.ExitWatch().describe(-signal.SIGKILL).partition(":")[0] == words
