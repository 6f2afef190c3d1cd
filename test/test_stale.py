"""An input that has changed is taken over or refused, and running the stage that is named puts it right."""

import json
import os
import shutil

import pytest
import soundfile

from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.errors import InputError
from support import Recipe, ballast, decode, hum, refusal, run


@pytest.fixture
def finished(trained, tmp_path):
    """A copy of `trained` to change."""
    return trained.copy_to(tmp_path / "work")


def edit(path, **rows):
    """Changes the rows of these ids, in which _ stands for -. None removes a row."""
    table = read_table(path, allow_empty=True) | {key.replace("_", "-"): value for key, value in rows.items()}
    write_table(path, {key: value for key, value in table.items() if value is not None})


def refused(source, stage):
    return pytest.raises(InputError, match=rf"{source} has changed since .*--stage {stage}\b")


def record_again(recipe, name, entry="{}"):
    """Gives the set's first utterance a recording of its own, which says what its transcript says."""
    audio, utt = recipe.root / "mine.wav", f"{name}0-00"
    soundfile.write(audio, hum(["LOW", "MID"]), 8000)
    edit(recipe.data / name / "wav.scp", **{utt: entry.format(audio)})
    edit(recipe.data / name / "text", **{utt: "LOW MID"})
    recipe.make_features(name)
    return audio


def test_edited_labels_reach_training_from_stage_3(recipe):
    edit(recipe.data / "train/text", train0_00="MID NEW MID", train0_03=None)
    edit(recipe.data / "train/utt2spk", train0_00="other")
    with refused("train/text", 3):
        recipe.warm_start()
    recipe.run_stages_3_and_4()
    texts, speakers = (read_table(recipe.data / "train_clean" / name) for name in ("text", "utt2spk"))
    assert texts["train0-00"] == texts["sp0.9-train0-00"] == "MID NEW MID"
    assert (speakers["train0-00"], speakers["sp1.1-train0-00"]) == ("other", "sp1.1-other")
    assert len(texts) == 3 * 47
    recipe.warm_start()
    assert recipe.events("warm_start_end")

    edit(recipe.data / "train/text", train0_03="LOW")
    with pytest.raises(InputError, match=r"has gained train0-03, without features; .*--stage 2"):
        recipe.run_stages_3_and_4()


@pytest.mark.parametrize(("table", "stage"), [("dev/text", 4), ("train/utt2spk", 4), ("dev/wav.scp", 2)])
def test_a_run_does_not_resume_past_an_edit_until_it_is_undone(finished, table, stage):
    path = finished.data / table
    original, rows = path.read_bytes(), list(read_table(path).items())
    write_table(path, dict(rows) | {rows[0][0]: rows[-1][1] + "X"})
    with refused(table, stage):
        finished.train("train.epochs=12")
    path.write_bytes(original)
    finished.train("train.epochs=12")
    assert "already over" in finished.events()[-1]["message"]


def test_an_edited_wav_scp_is_refused_and_then_scored_as_it_is(finished):
    before = finished.run_stage_8()
    texts, audio = (read_table(finished.data / "test" / name) for name in ("text", "wav.scp"))
    other = next(utt for utt in texts if texts[utt] != texts["test0-00"])
    edit(finished.data / "test/wav.scp", test0_00=audio[other])
    with refused("test/wav.scp", 2):
        finished.run_stage_8()
    assert (finished.exp / "RESULTS").read_text().splitlines() == before
    finished.make_features("test")
    assert finished.run_stage_8() != before
    assert read_transcripts(finished.exp / "decode_test_greedy/hyp")["test0-00"] == texts[other]


def test_segments_that_are_added_or_edited_are_refused(finished):
    segments = finished.data / "test/segments"
    for end in (-1, 0.2):
        write_table(segments, {utt: f"{utt} 0 {end}" for utt in read_table(finished.data / "test/text")})
        with refused("test/segments", 2):
            decode(finished, finished, "test")
        finished.make_features("test")
    assert set(read_table(finished.data / "test/utt2num_frames").values()) == {"20"}


@pytest.mark.parametrize("entry", ["{}", "cat {} |"])
def test_a_test_recording_that_is_replaced_in_place_is_refused(finished, entry):
    audio = record_again(finished, "test", entry)
    os.utime(audio, (1, 1))  # a new time alone is no change
    assert read_transcripts(decode(finished, finished, "test") / "hyp")["test0-00"] == "LOW MID"
    soundfile.write(audio, hum(["HIGH", "LOW"]), 8000)  # of the same size
    with refused("mine.wav", 2):
        decode(finished, finished, "test")
    finished.make_features("test")
    assert read_transcripts(decode(finished, finished, "test") / "hyp")["test0-00"] == "HIGH LOW"


def test_a_replaced_training_recording_leads_through_stages_2_and_4(recipe):
    audio = record_again(recipe, "train")
    recipe.run_stages_3_and_4()
    soundfile.write(audio, hum(["HIGH", "LOW"]), 8000)
    for later_stage in (recipe.run_stages_3_and_4, recipe.warm_start):
        with refused("mine.wav", 2):
            later_stage()
    recipe.make_features("train")
    with pytest.raises(InputError, match="which is gone; run again with --stage 4"):
        recipe.warm_start()
    recipe.run_stages_3_and_4()
    recipe.warm_start()
    assert recipe.events("warm_start_end")


def test_new_tokens_or_audit_settings_need_stage_4(recipe):
    ballast("step", "lang", *recipe.options("tokens.kind=char"), recipe.data / "train", recipe.data / "lang")
    with pytest.raises(InputError, match=r"train_clean was made for other tokens.*--stage 4"):
        recipe.warm_start("tokens.kind=char")
    with pytest.raises(InputError, match=r"made with audit.wordless=train.*--stage 4"):
        recipe.warm_start("audit.wordless=drop")


def test_an_edited_lexicon_needs_stage_3(recipe):
    (lexicon := recipe.data / "lexicon.txt").write_text("LOW l\nMID m\nHIGH h\n")
    recipe.run_stages_3_and_4("tokens.kind=phone")
    lexicon.write_text("LOW m\nMID l\nHIGH h\n")
    with refused("lexicon.txt", 3):
        recipe.warm_start("tokens.kind=phone")


@pytest.mark.k2
def test_an_edited_language_model_needs_stage_7(finished, tmp_path):
    finished.make_graph()
    arpa = shutil.copy(finished.data / "graph/lm.arpa", tmp_path / "my.arpa")
    finished.make_graph(overrides := f"graph.arpa={arpa}")
    arpa.write_text(arpa.read_text().replace("HIGH", "UNSAID"))
    edit(finished.data / "train/text", train0_00="LOW LOW LOW LOW LOW")
    for settings, source in [(overrides, "my.arpa"), ("", "train/text")]:
        with refused(source, 7):
            finished.run_stage_8(settings)
    finished.make_graph(overrides)
    assert "HIGH" not in (decode(finished, finished, "dev", 1, overrides, graph=True) / "hyp").read_text()


@pytest.mark.k2
@pytest.mark.parametrize("other", ["graph.order=1", "tokens.kind=char", "graph.enabled=false"])
def test_experiments_share_a_work_directory(finished, other):
    narrow = "train.epochs=12 decode.lm_weights=[0.5] decode.word_penalties=[0] decode.nbest=2"
    finished.make_graph()
    before = finished.run_stage_8(narrow), (finished.exp / "decode_test_graph/nbest.jsonl").read_text()
    (finished.exp / "decode_test_graph/nbest.jsonl").unlink()

    finished.run_stages_3_and_4(f"{other} model.options.subsampling=2")
    finished.make_graph(other)
    assert ("<space>" in (finished.data / "lang/tokens.txt").read_text()) == ("char" in other)
    assert (finished.data / "graph").is_dir() != ("enabled" in other)

    ballast("step", "check-results", finished.exp)
    finished.train(narrow)  # which is refused unless it finds the data that it was trained on
    after = finished.run_stage_8(narrow), (finished.exp / "decode_test_graph/nbest.jsonl").read_text()
    assert after == before


@pytest.mark.k2
def test_stage_8_refuses_another_experiments_graph_and_stage_7_then_builds_its_own(finished):
    path = finished.data / "train/text"
    path.write_text(path.read_text().replace("LOW", "DEEP", 1))  # so the model's tokens cannot be made again
    finished.run_stages_3_and_4()
    finished.make_graph("graph.order=1")
    complaint = refusal(*finished.run_sh("--stage", 8))
    assert "graph.order was 1 and is now 3" in complaint and "--stage 7" in complaint
    run(*finished.run_sh("--stage", 7, "--stop-stage", 7))
    assert "%WER 0.00" in (decode(finished, finished, "dev", graph=True) / "wer").read_text()


def test_stale_results_are_refused_by_stage_9_and_marked_in_the_report(finished):
    finished.run_stage_8()
    edit(finished.data / "test/text", test0_00="X")
    assert "test/text has changed since exp/ctc/decode_test_greedy was made; run again with --stage 8" in (
        refusal(*finished.run_sh("--stage", 9))
    )
    ballast("report", finished.exp)
    assert "decode_test_greedy is stale" in (finished.exp / "report.html").read_text()

    ballast("step", "tidy-results", finished.exp)  # as stage 8 ends, for a folder that it did not decode
    assert (finished.exp / "RESULTS").read_text().endswith("decode_dev_greedy\n")
    assert (finished.exp / "stale/decode_test_greedy/hyp").exists()
    ballast("step", "check-results", finished.exp)
    (finished.exp / "final/model.safetensors").write_bytes(b"another model")
    with refused("model.safetensors", 8):
        ballast("step", "check-results", finished.exp)


def test_an_export_that_fails_does_not_leave_an_earlier_models(finished, monkeypatch):
    (out := finished.exp / "onnx").mkdir()
    (out / "ballast.json").write_text(json.dumps({"format": "export", "version": 1, "weights": "earlier"}))
    monkeypatch.setattr("ballast.system.compat.export_onnx", None)
    ballast("step", "export", finished.exp / "final", out)
    assert not out.exists()


def test_a_moved_work_directory_with_new_times_is_not_stale_but_its_edits_are_seen(finished, tmp_path):
    finished.make_graph()
    decode(finished, finished, "test")
    moved = Recipe(tmp_path / "deep/down/moved")
    shutil.copytree(finished.root, moved.root, copy_function=shutil.copyfile)
    edit(finished.data / "train/text", train0_00="X")  # the original is no concern of the copy's
    moved.train("train.epochs=12")
    ballast("step", "check-results", moved.exp)
    assert all(line.startswith("%WER 0.00") for line in moved.run_stage_8("decode.word_penalties=[0]"))
    edit(moved.data / "train/text", train0_00="X")
    with refused("moved/data/train/text", 3):
        moved.train("train.epochs=12")


def test_a_work_directory_without_records_opens_keeps_its_tokens_and_shows_edited_labels(finished):
    for path in [*finished.data.glob("*/ballast.json"), *finished.data.glob("*/feats.json")]:
        path.write_text(
            json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "made_from"})
        )
    ballast(
        "step", "lang", *finished.options("tokens.kind=char"), finished.data / "train", finished.data / "lang"
    )
    finished.train("train.epochs=12")
    assert "already over" in finished.events()[-1]["message"]
    finished.run_stages_3_and_4()
    edit(finished.data / "train/text", train0_00="LOW LOW LOW")
    with refused("train/text", 2):
        finished.run_stages_3_and_4()


@pytest.mark.parametrize("start", [0, 100], ids=["a header", "values"])
def test_a_zeroed_archive_stops_training_and_stage_2_repairs_it(recipe, start):
    recipe.run_stages_2_to_4()
    recipe.warm_start(exp="undisturbed")
    damaged, sound = sorted((recipe.data / "fbank/train").glob("*.ark"))
    content, status, sound_time = damaged.read_bytes(), damaged.stat(), sound.stat().st_mtime_ns
    with damaged.open("r+b") as file:
        for location in read_table(recipe.data / "train_sp/feats.scp").values():
            if location.startswith(str(damaged)):
                file.seek(int(location.rpartition(":")[2]) + start)
                file.write(bytes(8))
    os.utime(damaged, ns=(status.st_atime_ns, status.st_mtime_ns))
    for later_stage in (recipe.warm_start, recipe.run_stages_3_and_4):
        with pytest.raises(InputError, match=rf"{damaged.name}:\d+ is damaged.*--stage 2"):
            later_stage()
    recipe.make_features("train")
    assert (damaged.read_bytes(), sound.stat().st_mtime_ns) == (content, sound_time)
    recipe.warm_start()
    assert recipe.events("dev")[-1]["loss"] == recipe.events("dev", "undisturbed")[-1]["loss"]
