import numpy as np
import pytest

from ballast.errors import InputError
from ballast.nanopore.mapped_signal import open_reads
from ballast.nanopore.simulator import PoreModel, Settings, simulate_file
from nanopore_support import PORE, some_reads, write_table


def test_dwell_noise_and_scale_are_as_stated():
    gains = []
    for read in some_reads(10, bases=3000):
        dwells, bases = np.diff(read["Ref_to_signal"]), read["Reference"]
        assert dwells.mean() == pytest.approx(9, rel=0.05) and dwells.min() == 1 and dwells.std() > 5
        levels = np.repeat(PORE.levels[4 * bases[:-1] + bases[1:]], dwells[:-1])
        current = (read["Dacs"][: len(levels)] + read["offset"]) * read["range"] / read["digitisation"]
        gain, shift = np.polyfit(levels, current, 1)
        assert 1 <= ((current - shift) / gain - levels).std() / 0.3 < 1.4
        gains.append(gain)
    assert np.ptp(gains) > 0.1


def test_the_sets_share_no_sequence(tmp_path):
    stretches = []
    for name in ("train", "test"):
        simulate_file(tmp_path / f"{name}.hdf5", PORE, 5, Settings())
        with open_reads(tmp_path / f"{name}.hdf5") as file:
            assert file.simulated
            strands = [file.read(read).bases for read in file.ids]
        stretches.append({bases[at : at + 25] for bases in strands for at in range(len(bases) - 25)})
    assert stretches[0].isdisjoint(stretches[1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kmer", "word", "no pore model"),
        ("64.0", "high", ":3 should be"),
        ("TT\t120.0\t0.3\n", "", "lacks TT"),
        ("TT\t", "TG\t", ":17 gives TG a second time"),
        ("AA\t", "A?A\t", ":2 should be"),
    ],
)
def test_a_wrong_table_is_named(tmp_path, old, new, message):
    path = write_table(tmp_path)
    assert PoreModel.read(path).levels.tolist() == PORE.levels.tolist()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        PoreModel.read(path)


def test_columns_go_by_name_and_an_empty_cell_shifts_none(tmp_path):
    path = write_table(tmp_path)
    rows = [line.split() for line in path.read_text().upper().splitlines()]
    path.write_text("".join(f'{spread}\t"{kmer}"\t{level}\t7\r\n' for kmer, level, spread in rows))
    assert PoreModel.read(path).levels.tolist() == PORE.levels.tolist()
    path.write_text(path.read_text().replace("64.0", ""))
    with pytest.raises(InputError, match=r":3 should be .* in 4 columns"):
        PoreModel.read(path)
