"""A folder of audio files, each with its transcript in a .txt beside it."""

from pathlib import Path

from ballast.data.corpus.audio import AUDIO_SUFFIXES, list_files
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.sources.rows import as_id, gather, name_files
from ballast.data.corpus.utterances import Corpus, Utterance
from ballast.errors import InputError
from ballast.storage.files import read_lines


def read_folder(folder: Path) -> Corpus:
    """Reads a corpus from a folder of audio files and their .txt transcripts.

    A file in a subfolder has the subfolder's name as its speaker.
    """
    folder = folder.absolute()
    files = list_files(folder)
    names = name_files(path for path in files if path.suffix.lower() in AUDIO_SUFFIXES)
    texts = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
    listed, findings, used = [], [], set()
    for audio, utt in names.items():
        if transcript := texts.get(audio.with_suffix("")) or texts.get(audio):
            speaker = as_id(audio.relative_to(folder).parts[0]) if audio.parent != folder else utt
            text = " ".join(line for _, line in read_lines(transcript))
            listed.append((Utterance(utt, audio, text, speaker), str(transcript)))
            used.add(transcript)
        else:
            findings.append(Finding(utt, "no_text", "dropped", f"{audio} has no .txt beside it"))
    if not listed:
        lists = [
            path
            for path in files
            if path.parent == folder and path.suffix in (".csv", ".tsv", ".json", ".jsonl")
        ]
        hint = f"name a list such as {lists[0]}" if lists else "put one beside each audio file"
        raise InputError(f"{folder} has no audio file with a .txt of the same name; {hint}.")
    for stray in set(texts.values()) - used:
        findings.append(Finding(as_id(stray.name), "no_audio", "dropped", f"{stray} has no audio beside it"))
    corpus = gather(listed)
    return Corpus(corpus.utterances, sorted(corpus.findings + findings))
