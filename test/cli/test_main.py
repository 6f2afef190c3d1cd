import shutil

import numpy as np
import pytest
import soundfile

from support import hum, refusal, run


def test_a_moved_model_transcribes_any_rate_and_format(trained, tmp_path, device):
    shutil.copytree(trained.exp / "final", tmp_path / "my model")
    words = ["HIGH", "LOW", "LOW", "MID"]
    soundfile.write(tmp_path / "a b.wav", hum(words), 8000)
    soundfile.write(tmp_path / "stereo.flac", np.stack([hum(words, rate=11025)] * 2, axis=1), 11025)
    soundfile.write(tmp_path / "click.wav", np.zeros(10), 8000)
    files = ["a b.wav", "stereo.flac", "click.wav"]
    result = run("ballast", "transcribe", "--device", device.type, "my model", *files, cwd=tmp_path)
    assert result.stdout == "a b.wav\tHIGH LOW LOW MID\nstereo.flac\tHIGH LOW LOW MID\nclick.wav\t\n"


def test_a_bad_file_is_named_and_the_others_are_transcribed(trained, tmp_path):
    soundfile.write(tmp_path / "good.wav", hum(["MID"]), 8000)
    result = run("ballast", "transcribe", trained.exp, "gone.wav", "good.wav", status=2, cwd=tmp_path)
    assert result.stdout == "good.wav\tMID\n"
    assert result.stderr == "ballast: cannot open gone.wav (No such file or directory); check the path.\n"


def test_output_is_utf_8_in_any_locale(tmp_path):
    (tmp_path / "é").write_text("a one")
    result = run("ballast", "score", "é", "é", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert result.stdout.endswith("] é\n")


def test_a_damaged_model_is_named(trained, tmp_path):
    shutil.copytree(trained.exp / "final", tmp_path / "model")
    (tmp_path / "model/model.safetensors").write_bytes(b"version https://git-lfs")
    assert "model.safetensors is damaged" in refusal("ballast", "transcribe", tmp_path / "model", "a.wav")


def test_score_reads_kaldi_text_files(tmp_path):
    (tmp_path / "ref").write_bytes("a one two\r\nb three\r\nc\r\n".encode("utf-8-sig"))
    (tmp_path / "hyp").write_text("c um\nb\na\tone  two")
    result = run("ballast", "score", "ref", "hyp", cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("%WER 66.67 [ 2 / 3, 1 ins, 1 del, 0 sub ] hyp\n", "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "see `ballast --help`"),
        (["scor"], "did you mean score?"),
        (["score", "ref"], "required: HYP"),
        (["score", "ref", "hyp"], "cannot use ref: No such file"),
        (["transcribe", "model", "a.wav"], "model does not exist; name a model"),
        (["new", "mine", "--from", "an5"], "did you mean an4?"),
        (["new", ".."], "not an empty folder"),
    ],
)
def test_a_mistake_gets_one_sentence(tmp_path, args, message):
    assert message in refusal("ballast", *args, cwd=tmp_path)
