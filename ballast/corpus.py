"""The public interface for a corpus's script in local/. docs/recipes.md has an example."""

from ballast.data.download import Archive
from ballast.data.findings import Finding
from ballast.data.preparer import run_preparer
from ballast.data.sources import read_source
from ballast.data.splitting import hold_out_speakers
from ballast.data.tables import read_transcripts
from ballast.data.utterances import Corpus, Utterance
from ballast.errors import InputError
from ballast.storage import read_text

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
