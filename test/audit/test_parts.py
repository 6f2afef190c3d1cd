"""Stage 4 must write the same folder from many parts as from one."""

import re
from dataclasses import replace

import kaldiio
import numpy as np
import pytest

from ballast.audit import sizing
from ballast.config.schema import FeatureConfig
from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.matrices import read_matrix
from ballast.data.corpus.tables import read_table, write_table
from ballast.data.corpus.utterances import Segment, Utterance
from ballast.data.features import index_file
from ballast.data.features.feature_set import read_feature_set
from ballast.data.features.index import Index
from ballast.errors import InputError
from ballast.storage.files import write_info
from ballast.text.lang import Lang
from support import ROOT, ballast, read_jsonl, run

LENIENT = "audit.max_drop_share=1 audit.max_unknown_share=1"


def audit(recipe, source, out, overrides=LENIENT, *options):
    data = recipe.data
    ballast("step", "filter", *recipe.options(overrides), *options, data / source, data / "lang", data / out)
    return data / out


def assert_same(whole, joined, lang, monkeypatch):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}

    def totals(folder):
        return re.search("<h2>Kept and lost.*<h2>Tokens", (folder / "report.html").read_text(), re.DOTALL)[0]

    assert files(whole) == files(joined)
    for name in files(whole):
        if name.name not in ("cmvn.mat", "report.html", index_file.INDEX_FILE):
            assert (joined / name).read_text() == (whole / name).read_text(), name
    np.testing.assert_allclose(*(read_matrix(str(f / "cmvn.mat")) for f in (whole, joined)), rtol=1e-10)
    assert totals(whole) == totals(joined)
    encode = Lang.load(lang).encode
    built = Index.build(read_feature_set(whole, 4), lambda example: encode(example.text))
    monkeypatch.setattr(index_file, "read_feature_set", None)  # the stored one must do
    stored = index_file.read_index(joined, lang, encode)
    assert stored.digest() == built.digest()
    assert stored.utterance_of.tolist() == built.utterance_of.tolist()  # which the order of batches rests on
    for row in range(0, len(built), 1 + len(built) // 500):
        assert (stored.example(row), stored.target(row)) == (built.example(row), built.target(row))
    assert not list(whole.parent.glob(".*"))


def plant_faults(recipe):
    """Makes segments of the training set, several of one recording, with faults of many kinds."""
    folder = recipe.data / "train"
    sound = [replace(u, segment=Segment(recording=f"r-{u.id}")) for u in read_data_dir(folder).utterances]
    first = sound[0]
    extras = [replace(first, id=f"again{n}", speaker=f"é{n % 2}") for n in range(9)]
    extras += [
        replace(first, id="sp2-lookalike"),
        replace(first, id="silent", text=""),
        replace(first, id="gabble", text="LOW MID " * 40),
        replace(first, id="tight", text="LOW LOW LOW", segment=replace(first.segment, start=0.1, end=0.275)),
        Utterance("lost", recipe.root / "lost.wav", "LOW", "lost"),
    ]
    write_data_dir(folder, sound + extras)
    for name, line in [("wav.scp", f"r-{first.id} {first.audio}"), ("segments", f"mute r-{first.id} 0 1")]:
        with (folder / name).open("a") as table:
            print(line, file=table)


@pytest.mark.parametrize(
    ("source", "features", "most"),
    [("train_sp", "", 30), ("train_sp", "features.storage=none", 30), ("train", "features.speeds=[1.0]", 1)],
)
def test_parts_make_the_folder_of_the_whole(recipe, monkeypatch, capsys, source, features, most):
    plant_faults(recipe)
    recipe.make_features("train", features)
    ballast("step", "lang", *recipe.options(), recipe.data / "train", recipe.data / "lang")
    capsys.readouterr()
    whole = audit(recipe, source, "whole", f"{LENIENT} {features}")
    line = capsys.readouterr().out
    monkeypatch.setattr(sizing, "MOST_EXAMPLES", most)  # at 1, many parts are empty
    assert sizing.count_parts(recipe.data / source, 1) > 5
    joined = audit(recipe, source, "joined", f"{LENIENT} {features}")
    assert capsys.readouterr().out == line.replace("/whole", "/joined")
    reasons = {finding["reason"] for finding in read_jsonl(whole / "findings.jsonl")}
    assert reasons >= {"duplicate_id", "no_text", "empty_text", "token_rate", "unalignable", "unreadable"}
    assert_same(whole, joined, recipe.data / "lang", monkeypatch)


def test_a_systematic_cause_is_counted_over_all_parts(recipe, monkeypatch):
    settings, messages = "model.class=user_models:Plain model.options.stride=40", []
    for most in (1000, 30):
        monkeypatch.setattr(sizing, "MOST_EXAMPLES", most)
        with pytest.raises(InputError, match="% cannot be aligned with words") as error:
            audit(recipe, "train_sp", "out", settings)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_message_about_a_part_names_the_line_of_the_whole_table(recipe, monkeypatch):
    monkeypatch.setattr(sizing, "MOST_EXAMPLES", 30)
    table = recipe.data / "train_sp/utt2spk"
    lines = table.read_text().splitlines()
    table.write_text("\n".join([*lines, lines[7]]))
    with pytest.raises(InputError, match=f"{table}:{len(lines) + 1} repeats the id"):
        audit(recipe, "train_sp", "out")
    assert not list(recipe.data.glob(".*"))


def test_a_job_that_did_not_finish_is_noticed(recipe, monkeypatch):
    monkeypatch.setattr(sizing, "FEWEST_EXAMPLES", 30)
    for options in ("split", "measure --job 1", "measure --job 2", "judge --job 1"):
        audit(recipe, "train_sp", "out", "", "--jobs", 2, "--only", *options.split())
    with pytest.raises(InputError, match="did not finish; run stage 4 again"):
        audit(recipe, "train_sp", "out", "", "--only", "join")
    assert not (recipe.data / "out").exists()


@pytest.mark.parametrize(
    ("examples", "jobs", "parts"), [(100, 8, 1), (50_000, 8, 2), (400_000, 1, 3), (400_000, 2, 4)]
)
def test_only_a_large_corpus_is_split(tmp_path, examples, jobs, parts):
    (tmp_path / "text").write_text("u A\n" * examples)
    assert sizing.count_parts(tmp_path, jobs) == parts


def test_the_script_shares_a_large_corpus_between_its_jobs(recipe):
    data, utts = recipe.data, [f"u{n}" for n in range(2 * sizing.FEWEST_EXAMPLES)]
    (folder := data / "large").mkdir()
    matrix = np.random.default_rng(0).normal(size=(20, 16)).astype(np.float32)
    kaldiio.save_mat(str(folder / "matrix"), matrix)
    texts = dict.fromkeys(utts, "LOW MID") | {"u7": "LOW " * 4}
    write_table(folder / "text", texts)
    write_table(folder / "feats.scp", dict.fromkeys(utts, folder / "matrix"))
    write_table(folder / "utt2num_frames", dict.fromkeys(utts, len(matrix)))
    config = FeatureConfig(num_bins=16, speeds=(1.0,)).to_dict()
    write_info(folder / "feats.json", "features", config=config, failed={}, given=True)
    folders = [folder, data / "lang", data / "large_clean", data / "dev", data / "dev_clean"]
    lines = run(ROOT / "steps/filter_data.sh", *recipe.options(), "--nj", 3, *folders).stdout.splitlines()
    assert "kept 39999 of 40000 utterances (2.22 h); dropped 1 unalignable" in lines[0]
    assert "dev_clean: kept 9 of 9" in lines[1]
    assert len(list(data.glob("log/large_clean.judge.*.log"))) == 2
    assert read_table(data / "large_clean/text").keys() == texts.keys() - {"u7"}
    assert not list(data.glob(".*"))
