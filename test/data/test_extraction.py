import kaldiio
import numpy as np
import pytest
import soundfile
from lhotse import Fbank, FbankConfig

from ballast.config.schema import FeatureConfig
from ballast.data.corpus.directory import write_data_dir
from ballast.data.features.extraction import Extraction
from ballast.data.features.feature_set import Example, load_features, read_feature_set
from ballast.data.features.statistics import read_statistics, write_statistics
from ballast.errors import InputError
from support import hum, hum_utterances

CONFIG = FeatureConfig(sample_rate=8000, num_bins=16)


@pytest.fixture
def utterances(tmp_path):
    utterances = hum_utterances(tmp_path / "my audio", "x", 6)
    write_data_dir(tmp_path / "data", utterances)
    return utterances


def extract(root, config=CONFIG, jobs=2):
    extraction = Extraction(root / "data", root / "fbank [1]")
    planned = extraction.plan(config, jobs)
    for job in range(1, planned + 1):
        extraction.run_job(job)
    extraction.collect(root / "all")
    return planned


def test_kaldiio_reads_lhotses_filterbanks(prepared):
    features = kaldiio.load_scp(str(prepared.data / "train/feats.scp"))
    samples, rate = soundfile.read(prepared.root / "audio/train0-00.wav", dtype="float32")
    expected = Fbank(FbankConfig(sampling_rate=8000, num_filters=16)).extract(samples, rate)
    assert len(features) == 48
    np.testing.assert_array_equal(features["train0-00"], expected)


def test_each_utterance_has_three_speeds(prepared):
    examples = {example.id: example for example in read_feature_set(prepared.data / "train_sp", 2).examples}
    assert len(examples) == 3 * 48
    for speed in (0.9, 1.1):
        example = examples[f"sp{speed}-train0-00"]
        assert example.original == "train0-00"
        assert len(load_features(example)) == pytest.approx(examples["train0-00"].frames / speed, abs=1.5)


def test_statistics_are_those_of_what_was_kept(prepared):
    frames = np.concatenate(list(kaldiio.load_scp(str(prepared.data / "train_clean/feats.scp")).values()))
    statistics = read_statistics(prepared.data / "train_clean")
    np.testing.assert_allclose(statistics.mean, frames.mean(axis=0, dtype=np.float64), rtol=1e-6)
    np.testing.assert_allclose(statistics.std, frames.std(axis=0, dtype=np.float64), rtol=1e-6)


def test_work_is_repeated_only_when_something_changed(tmp_path, utterances):
    assert extract(tmp_path, jobs=50) == 6
    assert extract(tmp_path) == 0
    soundfile.write(utterances[0].audio, hum(["LOW"] * 9), 8000)
    assert extract(tmp_path) == 2
    next((tmp_path / "fbank [1]").glob("*.ark")).write_bytes(b"cut short")
    assert extract(tmp_path) == 2
    assert extract(tmp_path, FeatureConfig(sample_rate=8000, num_bins=20)) == 2
    assert {load_features(e).shape[1] for e in read_feature_set(tmp_path / "all", 2).examples} == {20}


def test_an_interrupted_stage_does_not_look_finished(tmp_path, utterances):
    extract(tmp_path)
    extraction = Extraction(tmp_path / "data", tmp_path / "fbank [1]")
    extraction.plan(FeatureConfig(), jobs=2)
    extraction.run_job(1)
    with pytest.raises(InputError, match=r"job 2 .* did not finish"):
        extraction.collect(None)
    for folder in ("data", "all"):
        with pytest.raises(InputError, match="--stage 2"):
            read_feature_set(tmp_path / folder, 2)


def test_bad_audio_is_named_and_the_rest_goes_on(tmp_path, utterances):
    utterances[0].audio.unlink()
    utterances[1].audio.write_text("not audio")
    soundfile.write(utterances[2].audio, np.zeros(80), 8000)
    soundfile.write(utterances[3].audio, np.full(8000, np.nan), 8000, subtype="FLOAT")
    soundfile.write(utterances[4].audio, np.zeros(301 * 8000), 8000)
    extract(tmp_path)
    features = read_feature_set(tmp_path / "data", 2)
    assert [example.id for example in features.examples] == [utterances[5].id]
    causes = ["No such file", "not readable audio", "lasts 10 ms", "NaN or infinite", "limit of 300 s"]
    for utterance, cause in zip(utterances, causes, strict=False):
        assert cause in features.failed[utterance.id]


def test_another_tools_feats_scp_is_kept(tmp_path, utterances):
    (tmp_path / "data/feats.scp").write_text("x0-00 mfcc.ark:6\n")
    extract(tmp_path)
    assert (tmp_path / "data/.backup/feats.scp").read_text() == "x0-00 mfcc.ark:6\n"


@pytest.mark.parametrize(("storage", "tolerance", "size"), [("compressed", 0.15, 0.35), ("none", 0, 0)])
def test_other_storage_gives_the_same_features_in_less_space(tmp_path, utterances, storage, tolerance, size):
    def stored():
        matrices = {e.id: load_features(e) for e in read_feature_set(tmp_path / "all", 2).examples}
        return matrices, sum(path.stat().st_size for path in (tmp_path / "fbank [1]").glob("*.ark"))

    extract(tmp_path)
    plain, plain_bytes = stored()
    extract(tmp_path, CONFIG.model_copy(update={"storage": storage}))
    other, other_bytes = stored()
    assert other.keys() == plain.keys()
    assert max(np.abs(other[utt] - plain[utt]).max() for utt in plain) <= tolerance
    assert other_bytes <= size * plain_bytes


def test_a_constant_bin_does_not_divide_by_zero(tmp_path):
    matrix = np.stack([np.full(100_000, 1000.1), np.arange(100_000) % 2 + 1e4], axis=1).astype(np.float32)
    kaldiio.save_mat(str(tmp_path / "m"), matrix)
    write_statistics(tmp_path, [Example("a", "a", "a", "", str(tmp_path / "m"), len(matrix))], dim=2)
    assert read_statistics(tmp_path).std.tolist() == pytest.approx([0.01, 0.5])


@pytest.mark.parametrize("zeroed", [0, 200])
def test_an_earlier_releases_archives_are_kept_unless_they_look_damaged(tmp_path, utterances, zeroed):
    extract(tmp_path)
    store = tmp_path / "fbank [1]"
    for path in [*store.glob("*.crc"), *store.glob("*.fingerprints")]:
        path.unlink()
    archive = min(store.glob("*.ark"))
    content = archive.read_bytes()
    archive.write_bytes(content[:500] + bytes(zeroed) + content[500 + zeroed :])
    assert extract(tmp_path) == (2 if zeroed else 0)
    assert archive.read_bytes() == content
    archive.write_bytes(content[:500] + bytes(4) + content[504:])  # which only a checksum can show
    assert extract(tmp_path) == 2


def test_audio_that_changes_while_the_jobs_run_is_noticed(tmp_path, utterances):
    extraction = Extraction(tmp_path / "data", tmp_path / "fbank [1]")
    extraction.plan(CONFIG, jobs=1)
    extraction.run_job(1)
    soundfile.write(utterances[0].audio, hum(["LOW"] * 9), 8000)
    with pytest.raises(InputError, match="changed during stage 2"):
        extraction.collect(None)
