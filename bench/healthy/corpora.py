"""Prepares the corpora of the healthy runs, each in a work directory of its own, up to stage 4."""

import subprocess
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.utterances import Utterance

EGS = Path(__file__).parents[2] / "egs"
_YESNO_COPIES, _WRONG_SHARE = 7, 0.1


@dataclass(frozen=True)
class Prepared:
    """A work directory after stage 4, and the configuration that it was prepared with."""

    work: Path
    yaml: Path
    overrides: str = ""


class Corpora:
    """Prepares each corpus when it is first asked for.

    `sources` holds `an4/`, `waves_yesno/` and `pore_model/`. `mini` is Mini LibriSpeech.
    """

    def __init__(self, work: Path, sources: Path, mini: Path | None) -> None:
        self._work, self._sources, self._mini = work, sources, mini

    @cached_property
    def an4(self) -> Prepared:
        return self._prepare("an4", "an4/conf/quick.yaml", corpus=self._sources / "an4")

    @cached_property
    def yesno(self) -> Prepared:
        return self._prepare("yesno", "yesno/conf/default.yaml", corpus=self._sources / "waves_yesno")

    @cached_property
    def mixed(self) -> Prepared:
        """AN4 with about as much yesno, whose loss is far lower. Batches hold one or the other."""
        for name, copies in (("train", _YESNO_COPIES), ("dev", 1)):
            easy = [
                replace(utt, id=f"yes{copy}-{utt.id}", speaker=f"yes{copy}")
                for utt in _utterances(self.yesno, name)
                for copy in range(copies)
            ]
            write_data_dir(self._work / "mixed/data" / name, _utterances(self.an4, name) + easy)
        return self._prepare("mixed", "an4/conf/quick.yaml")

    @cached_property
    def noisy(self) -> Prepared:
        """AN4 with a tenth of its training transcripts swapped, and with noise mixed in as it trains."""
        random, train = np.random.default_rng(0), _utterances(self.an4, "train")
        order = sorted(range(len(train)), key=lambda row: len(train[row].text))
        for first, second in zip(order[::2], order[1::2], strict=False):  # of like length, to pass the audit
            if random.random() < _WRONG_SHARE:
                one, other = train[first], train[second]
                train[first], train[second] = replace(one, text=other.text), replace(other, text=one.text)
        write_data_dir(self._work / "noisy/data/train", train)
        write_data_dir(self._work / "noisy/data/dev", _utterances(self.an4, "dev"))
        noise = self._work / "noisy/noise"
        noise.mkdir(exist_ok=True)
        for width in (1, 4, 16):  # from hiss to rumble
            samples = np.convolve(random.normal(0, 0.1, 160_000), np.ones(width) / width)
            soundfile.write(noise / f"{width}.wav", samples, 16000)
        return self._prepare("noisy", "an4/conf/quick.yaml", f"augment.noise_dir={noise}")

    @cached_property
    def mini(self) -> Prepared:
        return self._prepare("librispeech", "../bench/conf/mini_conv.yaml", corpus=self._mini)

    @cached_property
    def mini_quick(self) -> Prepared:
        return self._prepare("librispeech", "librispeech/conf/mini_quick.yaml", corpus=self._mini)

    @cached_property
    def nanopore(self) -> Prepared:
        """A hundred simulated reads, for the one model that takes no speech."""
        yaml, plain = "nanopore/conf/default.yaml", "criterion.class=ctc model.options.subsampling=3"
        return self._prepare(
            "nanopore", yaml, plain, self._sources / "pore_model", "--simulated-reads", "100"
        )

    def _prepare(
        self, name: str, yaml: str, overrides: str = "", corpus: Path | None = None, *more: str
    ) -> Prepared:
        """Runs a recipe up to stage 4. Without `corpus`, the data directories are there already."""
        prepared = Prepared(self._work / name, EGS / yaml, overrides)
        start = ["--stage", "1", "--corpus", str(corpus)] if corpus else ["--stage", "2"]
        options = ["--work-dir", str(prepared.work), "--config-yaml", str(prepared.yaml), "--set", overrides]
        recipe = EGS / (name if corpus else "custom") / "run.sh"
        subprocess.run(
            [recipe, *options, *start, "--stop-stage", "4", *more], check=True, stdout=subprocess.DEVNULL
        )
        return prepared


def _utterances(prepared: Prepared, name: str) -> list[Utterance]:
    return list(read_data_dir(prepared.work / "data" / name).utterances)
