"""Reads of random sequence, simulated from a table of the current for each k-mer."""

import json
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ballast.errors import InputError
from ballast.nanopore.mapped_signal import write_reads
from ballast.nanopore.reads import median_and_spread
from ballast.storage.files import read_lines

ALPHABET = "ACGT"
_COLUMNS = ("kmer", "level_mean", "level_stdv")
_CONVERTER = {"offset": 10.0, "range": 1450.0, "digitisation": 8192.0}  # a MinION's, in steps of 0.18 pA


@dataclass(frozen=True)
class Settings:
    """The distributions that simulated reads are drawn from."""

    bases: tuple[int, int] = (1000, 3000)  # of a read; every pair is the range of a uniform draw
    mean_dwell: float = 9.0  # samples of a base: 1 plus a negative binomial draw
    dwell_shape: int = 2
    noise: tuple[float, float] = (1.0, 1.3)  # of a read, times the table's spread for each k-mer
    gain: tuple[float, float] = (0.85, 1.15)
    shift_pa: tuple[float, float] = (-10.0, 10.0)


@dataclass(frozen=True)
class PoreModel:
    """The mean and standard deviation of the current for each k-mer.

    The arrays are indexed by the k-mer read as a number in base 4.
    """

    k: int
    levels: np.ndarray
    spreads: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "PoreModel":
        """Reads a table with the columns kmer, level_mean and level_stdv, which must list every k-mer."""
        lines = [(number, line) for number, line in read_lines(path) if not line.startswith("#")]
        rows = [(number, [field.strip('"') for field in line.split()]) for number, line in lines]
        header = [name.lower() for name in rows[0][1]] if len(rows) > 1 else []
        if not set(_COLUMNS) <= set(header):
            raise InputError(
                f"{path} is no pore model; it should have the columns {', '.join(_COLUMNS)}, between tabs."
            )
        table: dict[str, tuple[float, float]] = {}
        for number, fields in rows[1:]:
            try:  # strictly, or after an empty cell the others would move up a column
                kmer, *numbers = map(dict(zip(header, fields, strict=True)).__getitem__, _COLUMNS)
                level, spread = map(float, numbers)
            except ValueError:
                kmer, level, spread = "", np.nan, np.nan
            if not (np.isfinite([level, spread]).all() and spread > 0 and set(kmer) <= set(ALPHABET)):
                raise InputError(
                    f"{path}:{number} should be a k-mer, its level and its spread, "
                    f"in {len(header)} columns; correct it."
                )
            if table.setdefault(kmer, (level, spread)) != (level, spread):
                raise InputError(f"{path}:{number} gives {kmer} a second time; remove one of the two lines.")
        k = max(map(len, table))
        for kmer in map("".join, product(ALPHABET, repeat=k)):
            if kmer not in table:
                raise InputError(f"{path} lacks {kmer}; copy the whole table again.")
        levels, spreads = np.array([table["".join(kmer)] for kmer in product(ALPHABET, repeat=k)]).T
        return cls(k, levels, spreads)


def simulate_file(path: Path, pore: PoreModel, count: int, settings: Settings) -> None:
    """Simulates `count` reads, and writes them as a mapped-signal file.

    The file's name seeds its reads, so each set has sequence of its own, whatever the others' sizes.
    """
    reads = (
        simulate_read(pore, settings, np.random.RandomState(np.random.MT19937([index, *path.stem.encode()])))
        | {"read_id": f"simulated-{path.stem}-{index:06}"}
        for index in range(count)
    )
    write_reads(path, reads, ALPHABET, simulated=json.dumps(asdict(settings)))


def simulate_read(pore: PoreModel, settings: Settings, random: np.random.RandomState) -> dict[str, Any]:
    """Simulates one read, and returns its fields for a mapped-signal file.

    While a base is in the pore, the current is that of the k-mer centred on it.
    """
    count, shape = random.randint(settings.bases[0], settings.bases[1] + 1), settings.dwell_shape
    strand = random.randint(len(ALPHABET), size=count + pore.k - 1)
    kmers = np.convolve(strand, len(ALPHABET) ** np.arange(pore.k), mode="valid")
    dwells = 1 + random.negative_binomial(shape, shape / (shape + settings.mean_dwell - 1), count)
    shown = np.repeat(kmers, dwells)
    current = random.normal(pore.levels[shown], random.uniform(*settings.noise) * pore.spreads[shown])
    current = random.uniform(*settings.gain) * current + random.uniform(*settings.shift_pa)
    step = _CONVERTER["range"] / _CONVERTER["digitisation"]
    dacs = np.round(current / step - _CONVERTER["offset"])
    # Estimated from the signal, as they must be for a real read. The true gain and shift are not kept.
    shift, scale = median_and_spread((dacs + _CONVERTER["offset"]) * step)
    return _CONVERTER | {
        "shift_frompA": shift,
        "scale_frompA": scale,
        "Dacs": dacs,
        "Reference": strand[(pore.k - 1) // 2 :][:count],
        "Ref_to_signal": np.concatenate([[0], np.cumsum(dwells)]),
    }
