"""The public interface for a corpus's script in local/. docs/extending.md has an example."""

from ballast.data.corpus.findings import Finding
from ballast.data.corpus.preparer import run_preparer
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.splitting import hold_out_speakers
from ballast.data.corpus.tables import read_transcripts
from ballast.data.corpus.utterances import Corpus, Utterance
from ballast.data.download import Archive
from ballast.errors import InputError
from ballast.storage.files import read_text

__all__ = [
    "Archive",
    "Corpus",
    "Finding",
    "InputError",
    "Utterance",
    "hold_out_speakers",
    "read_source",
    "read_text",
    "read_transcripts",
    "run_preparer",
]
