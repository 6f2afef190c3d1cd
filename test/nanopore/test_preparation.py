import numpy as np
import pytest

from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.matrices import read_matrix
from ballast.errors import InputError
from ballast.nanopore.mapped_signal import open_reads
from ballast.nanopore.preparation import prepare_reads
from nanopore_support import some_reads, write_batched, write_per_read


def reads_of(folder):
    return {utterance.speaker for utterance in read_data_dir(folder).utterances}


def test_sets_are_split_by_read_and_chunks_keep_every_base(tmp_path):
    path = write_batched(tmp_path / "r.hdf5", some_reads(20))
    prepare_reads({"train": path}, tmp_path / "data", 400)
    sets = [reads_of(tmp_path / "data" / name) for name in ("train", "dev", "test")]
    assert list(map(len, sets)) == [16, 2, 2] and len(set.union(*sets)) == 20
    chunks = [u for u in read_data_dir(tmp_path / "data/test").utterances if u.speaker == min(sets[2])]
    with open_reads(path) as file:
        read = file.read(min(sets[2]))
    signal = np.concatenate([read_matrix(chunk.features).ravel() for chunk in chunks])
    assert np.array_equal(signal, read.signal[: len(read.signal) // 400 * 400])
    assert (
        "".join(chunk.text for chunk in chunks).replace(" ", "")
        == read.bases[: (read.starts < len(signal)).sum()]
    )


def test_stalls_races_and_damaged_reads_are_dropped_by_id(tmp_path, capsys):
    reads = some_reads(14)
    starts = reads[0]["Ref_to_signal"]
    stalled = (starts > 400) & (starts < 650)
    starts[stalled] = 650 + np.arange(stalled.sum()) // 3  # as many bases as before, after a long wait
    starts.sort()
    reads[1]["Ref_to_signal"] //= 3
    reads[2]["range"] = -1.0
    files = {"train": reads[:12], "dev": reads[12:13], "test": reads[13:]}
    prepare_reads(
        {k: write_per_read(tmp_path / f"{k}.hdf5", v) for k, v in files.items()}, tmp_path / "data", 400
    )
    found = {finding.utt: finding.reason for finding in read_data_dir(tmp_path / "data/train").findings}
    assert found == {
        "read00-00000400": "longest_dwell",
        "read01-00000000": "mean_dwell",
        "read01-00000400": "mean_dwell",
        "read02": "damaged_read",
    }
    assert "% (2 mean_dwell, 1 longest_dwell)" in capsys.readouterr().out


def test_a_test_read_is_never_trained_on(tmp_path):
    reads = some_reads(5)
    sources = {
        "train": write_per_read(tmp_path / "a.hdf5", reads),
        "test": write_per_read(tmp_path / "b.hdf5", reads[:1]),
    }
    prepare_reads(sources, tmp_path / "data", 400)
    assert "read00" not in reads_of(tmp_path / "data/train") | reads_of(tmp_path / "data/dev")


@pytest.mark.parametrize(("count", "samples", "message"), [(2, 400, "too few"), (5, 410, "multiple of 40")])
def test_what_cannot_be_prepared_is_refused(tmp_path, count, samples, message):
    with pytest.raises(InputError, match=message):
        prepare_reads(
            {"train": write_per_read(tmp_path / "r.hdf5", some_reads(count))}, tmp_path / "data", samples
        )


def test_several_sources_are_joined(tmp_path):
    reads = some_reads(20)
    paths = [write_batched(tmp_path / f"{first}.hdf5", reads[first : first + 10]) for first in (0, 10)]
    prepare_reads({"train": paths}, tmp_path / "data", 400)
    assert [len(reads_of(tmp_path / "data" / name)) for name in ("train", "dev", "test")] == [16, 2, 2]
