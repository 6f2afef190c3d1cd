import math

from ballast.storage.events import RecordTail, append_record, drop_torn_line


def test_a_loss_that_is_not_finite_is_valid_json(tmp_path):
    append_record(tmp_path / "log", {"loss": math.nan, "norm": math.inf})
    assert (tmp_path / "log").read_text() == '{"loss": null, "norm": null}\n'


def test_the_tail_gives_only_new_whole_lines(tmp_path):
    path = tmp_path / "log"
    path.write_text('{"step": 1}\n{"ste')
    tail = RecordTail(path)
    assert tail.read() == []
    drop_torn_line(path)
    append_record(path, {"step": 2})
    assert tail.read() == [{"step": 2}]
    assert tail.read() == []
