"""A pore that is learned in seconds, and files of its reads in both of Taiyaki's layouts."""

from itertools import product

import h5py
import numpy as np

from ballast.nanopore.mapped_signal import write_reads
from ballast.nanopore.simulator import ALPHABET, PoreModel, Settings, simulate_read

KMERS = ["".join(kmer) for kmer in product(ALPHABET, repeat=2)]
PORE = PoreModel(2, 60 + 4.0 * np.arange(16), np.full(16, 0.3))


def some_reads(count, bases=300):
    settings = Settings(bases=(bases, bases))
    return [
        simulate_read(PORE, settings, np.random.RandomState(index)) | {"read_id": f"read{index:02}"}
        for index in range(count)
    ]


def write_per_read(path, reads):
    write_reads(path, reads, ALPHABET, simulated="for a test")
    return path


def write_batched(path, reads, size=2):
    with h5py.File(path, "w") as file:
        file.attrs.update({"version": 8, "alphabet": ALPHABET, "collapse_alphabet": ALPHABET})
        for start in range(0, len(reads), size):
            group = file.create_group(f"Batches/Batch_{start // size}")
            for key in reads[0]:
                values = [read[key] for read in reads[start : start + size]]
                if isinstance(values[0], np.ndarray):
                    group[f"{key}_lengths"] = [len(value) for value in values]
                    values = np.concatenate(values).astype(np.int32)
                group.create_dataset(key, data=values, compression="gzip")
    return path


def write_table(folder):
    rows = (f"{kmer}\t{level}\t0.3\n" for kmer, level in zip(KMERS, PORE.levels, strict=True))
    folder.mkdir(exist_ok=True)
    (folder / "template_median68pA.model").write_text("kmer\tlevel_mean\tlevel_stdv\n" + "".join(rows))
    return folder / "template_median68pA.model"
