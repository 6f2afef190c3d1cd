import h5py
import numpy as np
import pytest

from ballast.errors import InputError
from ballast.nanopore.mapped_signal import open_reads
from ballast.nanopore.reads import DamagedRead
from nanopore_support import some_reads, write_batched, write_per_read

both_layouts = pytest.mark.parametrize("write", [write_per_read, write_batched])


@both_layouts
def test_a_read_is_scaled_as_the_format_says(tmp_path, write):
    reads = some_reads(3)
    with open_reads(write(tmp_path / "r.hdf5", reads)) as file:
        assert file.ids == ["read00", "read01", "read02"]
        for given in reads:
            read = file.read(given["read_id"])
            current = (given["Dacs"] + given["offset"]) * given["range"] / given["digitisation"]
            np.testing.assert_allclose(
                read.signal, (current - given["shift_frompA"]) / given["scale_frompA"], 1e-5
            )
            assert read.bases == "".join("ACGT"[base] for base in given["Reference"])
            assert read.starts.tolist() == given["Ref_to_signal"].tolist()


def test_bases_outside_the_signal_are_left_out(tmp_path):
    (given,) = some_reads(1)
    given["Ref_to_signal"][:2], given["Ref_to_signal"][-3:] = -1, len(given["Dacs"]) + 1
    with open_reads(write_per_read(tmp_path / "r.hdf5", [given])) as file:
        assert file.read("read00").bases == "".join("ACGT"[base] for base in given["Reference"][2:-3])


@both_layouts
@pytest.mark.parametrize(
    ("key", "spoil", "problem"),
    [
        ("scale_frompA", lambda _: 0.0, "not all positive"),
        ("offset", lambda _: np.nan, "offset is nan"),
        ("Dacs", np.zeros_like, "samples are 0"),
        ("Dacs", lambda dacs: dacs[:100], "points outside"),
        ("Reference", lambda bases: bases + 1, "outside the alphabet"),
        ("Ref_to_signal", lambda starts: starts[::-1], "goes backwards"),
        ("Ref_to_signal", lambda starts: starts[1:], "300 entries for 300 bases"),
    ],
)
def test_a_damaged_read_says_why_and_spares_its_neighbour(tmp_path, write, key, spoil, problem):
    reads = some_reads(2)
    reads[0][key] = spoil(reads[0][key])
    with open_reads(write(tmp_path / "r.hdf5", reads)) as file:
        with pytest.raises(DamagedRead, match=problem):
            file.read("read00")
        assert len(file.read("read01").bases) == 300


@pytest.mark.parametrize(
    "fault", ["not an HDF5", "is damaged", "not a mapped-signal", "version 7", "no reads"]
)
def test_a_wrong_file_is_named(tmp_path, fault):
    path = write_per_read(tmp_path / "r.hdf5", some_reads(2))
    if fault in ("not an HDF5", "is damaged"):
        path.write_bytes(path.read_bytes()[:5000] if fault == "is damaged" else b"@read\nACGT\n")
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["version"] = 7 if fault == "version 7" else 8
            for name in {"no reads": ["Reads/read00", "Reads/read01"], "not a mapped-signal": ["Reads"]}.get(
                fault, []
            ):
                del file[name]
    with pytest.raises(InputError, match=rf"r\.hdf5.*{fault}"), open_reads(path):
        pass
