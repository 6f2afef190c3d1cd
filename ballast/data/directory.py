"""Kaldi data directories of audio and transcripts: what stage 1 writes and stage 2 reads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ballast.data.tables import read_table, read_transcripts, write_table
from ballast.errors import InputError, some_of
from ballast.storage import INFO_FILE, read_info, replace_folder, write_info


@dataclass(frozen=True)
class Utterance:
    """One audio file and its transcript. Kaldi's own tools want `id` to start with `speaker`."""

    id: str
    audio: Path
    text: str
    speaker: str


def write_data_dir(folder: Path, utterances: Iterable[Utterance]) -> None:
    """Writes wav.scp, text, utt2spk and spk2utt, replacing a data directory that Ballast wrote before.

    Example:
        write_data_dir(Path("data/test"), [Utterance("ann-1", Path("1.wav"), "GOOD MORNING", "ann")])
    """
    by_id: dict[str, Utterance] = {}
    for utterance in utterances:
        for name in (utterance.id, utterance.speaker):
            if name.split() != [name]:
                raise InputError(f"'{name}' cannot be an id in {folder}; use a name without spaces.")
        if len(str(utterance.audio).splitlines()) != 1:
            raise InputError(f"the audio path of {utterance.id} has a line break; rename the file.")
        if utterance.id in by_id:
            raise InputError(f"two utterances of {folder} have the id {utterance.id}; rename one.")
        by_id[utterance.id] = utterance
    if not by_id:
        raise InputError(f"there are no utterances for {folder}; check that the corpus is complete.")
    with replace_folder(folder) as draft:
        write_table(draft / "wav.scp", {utt: item.audio.absolute() for utt, item in by_id.items()})
        write_table(draft / "text", {utt: " ".join(item.text.split()) for utt, item in by_id.items()})
        write_speakers(draft, {utt: item.speaker for utt, item in by_id.items()})
        write_info(draft / INFO_FILE, "data")


def write_speakers(folder: Path, utt2spk: Mapping[str, str]) -> None:
    spk2utt = defaultdict(list)
    for utt in sorted(utt2spk):
        spk2utt[utt2spk[utt]].append(utt)
    write_table(folder / "utt2spk", utt2spk)
    write_table(folder / "spk2utt", {speaker: " ".join(utts) for speaker, utts in spk2utt.items()})


def require_file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(f"{folder / name} does not exist; run stage 1 first (--stage 1).")
    return folder / name


def read_data_dir(folder: Path) -> list[Utterance]:
    """Validates the directory and returns its utterances, sorted by id. utt2spk is optional."""
    text_file, audio_file = require_file(folder, "text"), require_file(folder, "wav.scp")
    if (folder / INFO_FILE).exists():
        read_info(folder / INFO_FILE, "data", "run stage 1 again")
    if (folder / "segments").exists():
        raise InputError(f"{folder}/segments is not supported; cut the audio into one file per utterance.")
    texts, audio = read_transcripts(text_file), read_table(audio_file)
    has_speakers = (folder / "utt2spk").exists()
    speakers = read_table(folder / "utt2spk") if has_speakers else {utt: utt for utt in texts}
    if not texts:
        raise InputError(f"{folder}/text is empty; give it one line per utterance.")
    for name, table in (("wav.scp", audio), ("utt2spk", speakers)):
        if unmatched := sorted(texts.keys() ^ table.keys()):
            raise InputError(
                f"{folder}/text and {name} disagree on {some_of(unmatched)}; list each id in both or neither."
            )
    if piped := [utt for utt, source in audio.items() if source.endswith("|")]:
        raise InputError(f"{folder}/wav.scp has a command for {some_of(piped)}; give a path to a file.")
    if spaced := [utt for utt, speaker in speakers.items() if len(speaker.split()) > 1]:
        raise InputError(f"{folder}/utt2spk has several speakers for {some_of(spaced)}; give one name each.")
    return [Utterance(utt, Path(audio[utt]), texts[utt], speakers[utt]) for utt in sorted(texts)]
