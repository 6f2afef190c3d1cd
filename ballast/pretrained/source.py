"""Finds the files of a published model, on the Hugging Face hub or in a folder."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ballast.errors import InputError
from ballast.models.published.library import import_transformers
from ballast.storage.files import read_text
from ballast.system import compat

_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_SETTINGS = ["config.json", "*_config.json", "vocab.json", "tokenizer.json", "*_tokens*.json"]
_SAFE_WEIGHTS, _PICKLED_WEIGHTS = "model*.safetensors*", "pytorch_model*.bin*"  # with the index of shards


@dataclass(frozen=True)
class Source:
    """A published model whose settings are on this machine. Its weights are fetched on request."""

    name: str
    folder: Path
    revision: str | None = None  # the commit on the hub

    @classmethod
    def find(cls, name: str) -> "Source":
        """Takes a folder, or else a name on the hub, which may end in @ and a revision."""
        import_transformers()
        if Path(name).is_dir():
            return cls(name, Path(name))
        if not (match := _HUB_NAME.fullmatch(name)):
            raise InputError(f"{name} is neither a folder nor a name like facebook/wav2vec2-base-960h.")
        folder = _download(match["name"], match["revision"], _SETTINGS)
        return cls(match["name"], folder, folder.name)

    def settings(self, file: str) -> dict[str, Any]:
        """Returns the contents of one of its JSON files, or nothing if it lacks the file."""
        path = self.folder / file
        try:
            found = json.loads(read_text(path)) if path.is_file() else {}
        except ValueError as error:
            raise InputError(f"{path} is not JSON ({error}); copy the model again.") from None
        if not isinstance(found, dict):
            raise InputError(f"{path} holds no settings; copy the model again.")
        return found

    def fetch_weights(self, adapter: str | None) -> bool:
        """Makes sure that the weights are in `folder`, and can be read safely. True means safetensors."""
        if adapter and not self._has(f"adapter.{adapter}.safetensors"):
            raise InputError(f"{self.name} has no adapter.{adapter}.safetensors; check the language's code.")
        if self._has(_SAFE_WEIGHTS):
            return True
        if not compat.LOADS_PICKLES_SAFELY:
            raise InputError(
                f"{self.name} has no safetensors, and a .bin file can run code in a torch before 2.6; "
                "import it with a newer torch (BALLAST_K2=none tools/install.sh --venv DIR), and use the "
                "result here."
            )
        if not self._has(_PICKLED_WEIGHTS):
            raise InputError(f"{self.name} has neither model.safetensors nor pytorch_model.bin.")
        return False

    def _has(self, pattern: str) -> bool:
        if self.revision:
            _download(self.name, self.revision, [pattern])
        return any(self.folder.glob(pattern))


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Fetches the matching files into the hub's cache, and returns their folder, named for the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        response = getattr(error, "response", None)
        response = getattr(error.__cause__, "response", None) if response is None else response
        if response is not None and response.status_code in (401, 403, 404):
            raise InputError(
                f"there is no folder {name}, and the hub has no such model or revision that you may read; "
                "check the name, or set HF_TOKEN for a private one."
            ) from None
        raise InputError(
            f"cannot reach the Hugging Face hub for {name}; check the network, or name a folder with a copy."
        ) from None
