"""The public interface for a corpus's script in local/. docs/recipes.md has an example."""

from ballast.data.directory import Utterance
from ballast.data.download import Archive
from ballast.data.preparer import hold_out_speakers, run_preparer
from ballast.errors import InputError
from ballast.storage import read_text

__all__ = ["Archive", "InputError", "Utterance", "hold_out_speakers", "read_text", "run_preparer"]
