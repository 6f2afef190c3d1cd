"""The graph folder of stage 7: the language model, its words' spellings and, where it fits, k2's graph."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from ballast.decode.graph.spelling import Spelling
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE, digest_of, read_info, read_lines, write_info, write_lines
from ballast.storage.labels import Label
from ballast.storage.records import from_json
from ballast.system import installed
from ballast.text.lang import Lang

ARPA_FILE, SPELLINGS_FILE, TENSORS_FILE = "lm.arpa", "spellings.txt", "graph.safetensors"
SEARCHED_FILES = (ARPA_FILE, SPELLINGS_FILE, TENSORS_FILE)
REBUILD = "run stage 7 (--stage 7)"


class Engine(Label):
    """The library that searches."""

    K2 = "k2"
    FLASHLIGHT = "flashlight"


@dataclass(frozen=True)
class GraphInfo:
    """The folder's JSON file. Version 1 has only the fields without a default, and only k2's graph."""

    language_model: str  # a description, for the report
    tokens: str  # their digest
    of_tokens: bool  # its words are the model's tokens
    words: int  # with one for no word
    engine: Engine = Engine.K2
    spellings: int = 0  # lines of their file
    token_counts: list[int] = field(default_factory=list)  # in the transcripts, by label
    perplexity: float | None = None  # on dev
    unknown_share: float | None = None  # of dev's words

    @classmethod
    def read(cls, folder: Path, lang: Lang | None = None) -> "GraphInfo":
        """Reads it. With `lang`, raises InputError if the folder was built for other tokens."""
        info = from_json(cls, read_info(folder / INFO_FILE, "graph", "run stage 7 first (--stage 7)"))
        if lang and not info.fits(lang):
            raise InputError(f"{folder} was built for other tokens than this model's; {REBUILD}.")
        return info

    def write(self, folder: Path) -> None:
        write_info(folder / INFO_FILE, "graph", **asdict(self))

    def fits(self, lang: Lang) -> bool:
        return self.tokens == digest_of(lang.tokens)

    def usable_engine(self) -> Engine | None:
        """Returns the engine that stage 7 chose if it is installed, or else the other if that can serve."""
        if self.engine is Engine.K2 and installed.k2_is_installed():
            return Engine.K2
        return Engine.FLASHLIGHT if self.spellings and installed.flashlight_is_installed() else None


class SpelledWord(NamedTuple):
    """One spelling of a word of the language model."""

    listed: str  # as the ARPA file has it
    written: str
    score: float  # the log10 of its unigram's probability
    spelling: Spelling


def write_spellings(folder: Path, words: Iterable[SpelledWord]) -> None:
    lines = (f"{w.listed}\t{w.written}\t{w.score:.4f}\t{' '.join(map(str, w.spelling))}" for w in words)
    write_lines(folder / SPELLINGS_FILE, lines)


def read_spellings(folder: Path, info: GraphInfo) -> Iterator[SpelledWord]:
    count, labels = 0, {str(label): label for label in range(len(info.token_counts))}
    try:
        for count, line in read_lines(folder / SPELLINGS_FILE):  # noqa: B007
            listed, written, score, spelling = line.split("\t")
            yield SpelledWord(listed, written, float(score), tuple(labels[n] for n in spelling.split()))
        if count != info.spellings:
            raise ValueError
    except (ValueError, KeyError, FileNotFoundError):
        raise InputError(f"{folder / SPELLINGS_FILE} has been changed or damaged; {REBUILD}.") from None
