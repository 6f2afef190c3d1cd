import math

from ballast.storage.events import RecordTail, append_record, describe_metrics, drop_torn_line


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


def test_a_run_that_is_slower_than_real_time_shows_its_speed():
    record = {"step": 5, "epoch": 1.5, "loss": 0.25, "lr": 0.01, "seconds_left": 60}
    assert " 0.42x real time" in describe_metrics(record | {"audio_seconds_per_second": 0.4219})
