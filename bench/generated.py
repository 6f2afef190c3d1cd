"""Data directories of any size, as stage 2 leaves them, with lengths and transcripts like LibriSpeech's.

Every utterance has its own id and text. Their features are noise, and come from one small archive.
"""

import subprocess
import sys
from pathlib import Path
from string import ascii_uppercase

import kaldiio
import numpy as np

from ballast.config.schema import FeatureConfig
from ballast.data.corpus.directory import write_speakers
from ballast.data.corpus.matrices import ROWS_PER_SECOND
from ballast.data.corpus.tables import read_table, write_table
from ballast.data.features.feature_set import FEATURES_INFO
from ballast.storage.files import INFO_FILE, write_info

_MATRICES, _WORDS, _WORDS_PER_SECOND, _SPEAKERS = 300, 5000, 2.7, 1000


def generate(folder: Path, count: int, bins: int) -> None:
    """Writes a data directory of `count` made-up utterances, with features of `bins` bins."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    words = np.array(
        ["".join(random.choice(list(ascii_uppercase), n)) for n in random.integers(2, 8, _WORDS)]
    )
    seconds = np.clip(17 - random.gamma(1.5, 3, _MATRICES), 1.5, None)
    frames = (ROWS_PER_SECOND * seconds).astype(int).tolist()
    matrices = {
        f"m{n}": random.normal(size=(length, bins)).astype(np.float32) for n, length in enumerate(frames)
    }
    kaldiio.save_ark(str(folder.absolute() / "pool.ark"), matrices, scp=str(folder / "pool.scp"))
    locations = list(read_table(folder / "pool.scp").values())

    picks = random.integers(_MATRICES, size=count).tolist()
    chosen = {f"speaker{n % _SPEAKERS:04}-{folder.name}-{n:08}": pick for n, pick in enumerate(picks)}
    ranks = (_WORDS ** random.random(1_000_003)).astype(int) - 1  # Zipf's law
    stream, starts = words[ranks].tolist(), random.integers(len(ranks) - 100, size=count).tolist()
    texts = {
        utt: " ".join([*stream[start : start + round(_WORDS_PER_SECOND * seconds[pick])], words[n % _WORDS]])
        for n, ((utt, pick), start) in enumerate(zip(chosen.items(), starts, strict=True))
    }
    write_table(folder / "text", texts)
    write_speakers(folder, {utt: utt.partition("-")[0] for utt in chosen})
    write_table(folder / "feats.scp", {utt: locations[pick] for utt, pick in chosen.items()})
    write_table(folder / "utt2num_frames", {utt: frames[pick] for utt, pick in chosen.items()})
    config = FeatureConfig(num_bins=bins, speeds=(1.0,)).to_dict()
    write_info(folder / FEATURES_INFO, "features", config=config, failed={}, given=True)
    write_info(folder / INFO_FILE, "data")


def step_command(name: str, yaml: Path, *arguments: object) -> list[str]:
    """Returns the command line of `ballast step NAME`."""
    return [sys.executable, "-m", "ballast", "step", name, f"--config-yaml={yaml}", *map(str, arguments)]


def prepare_dev_and_lang(data: Path, yaml: Path, bins: int) -> None:
    """Generates a dev set, and makes `lang` and `dev_clean` in `data`.

    The tokens are learned from a sample, as they would be for a large corpus.
    """
    generate(data / "sample", 2000, bins)
    generate(data / "dev", 100, bins)
    for command in (
        step_command("lang", yaml, data / "sample", data / "lang"),
        step_command("filter", yaml, "--dev", data / "dev", data / "lang", data / "dev_clean"),
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
