"""The drill in which some transcripts have more tokens than their audio has frames."""

from dataclasses import replace
from pathlib import Path

from ballast.audit.filtering import filter_data
from ballast.data.features.feature_set import read_feature_set, read_originals, write_feature_set
from ballast.data.features.statistics import write_statistics
from ballast.drills.result import DrillResult, compare
from ballast.drills.setup import DrillSetup, RunSpec
from ballast.errors import InputError, some_of
from ballast.storage.events import EventKind
from ballast.storage.files import replace_folder
from ballast.text.lang import Lang
from ballast.text.lang_origin import find_lang

_SPOILT_SHARE = 0.01


def infinite_loss(setup: DrillSetup) -> DrillResult:
    """Trains on data that no audit has seen, where the shortest clips have transcripts far too long."""
    lang, unaudited = Lang.load(find_lang(setup.data / "lang", setup.config())), setup.folder / "unaudited"
    features = read_feature_set(setup.data / "train_sp", stage=2)
    texts = {e.id: lang.normalise(e.text) for e in features.examples if e.speed == 1}
    spoken = sorted((e for e in features.examples if texts.get(e.id)), key=lambda example: example.frames)
    shortest = spoken[: 1 + int(_SPOILT_SHARE * len(spoken))]
    # More words than frames, which no model can align.
    too_long = {e.id: " ".join(texts[e.id].split()[:1] * 2 * e.frames) for e in shortest}
    spoilt = set(too_long)
    _write_unaudited(setup, unaudited, texts | too_long)
    clean, unguarded, guarded = setup.train(
        [
            RunSpec("clean", "guards.enabled=true"),
            RunSpec("off", "guards.enabled=false criterion.backend=torch", unaudited),
            RunSpec("on", "guards.enabled=true", unaudited),
        ]
    )
    named = {
        utt
        for kind in (EventKind.DROP, EventKind.QUARANTINE)
        for event in guarded.of_kind(kind)
        for utt in event["utts"]
    }
    stop = _audit_with_wrong_units(setup, lang, texts)
    notes = [
        f"named {len(spoilt & named)} of the {len(spoilt)} spoilt clips: {some_of(sorted(spoilt & named))}"
    ]
    if stop:
        notes.append(f"with a space between all letters, at 12.5 frames a second, the audit stops: {stop}")
    expected = {
        f"{some_of(sorted(spoilt - named))} went unnamed": spoilt <= named,
        "the audit did not stop and name a setting when the units were wrong": "; use " in stop,
    }
    return compare(clean, unguarded, guarded, notes, expected)


def _write_unaudited(setup: DrillSetup, folder: Path, texts: dict[str, str]) -> None:
    source = setup.data / "train_sp"
    features = read_feature_set(source, stage=2)
    examples = [replace(example, text=texts[example.original]) for example in features.examples]
    with replace_folder(folder) as draft:
        write_statistics(draft, examples, features.front_end.dim)
        write_feature_set(draft, replace(features, examples=examples), read_originals(source).values())


def _audit_with_wrong_units(setup: DrillSetup, lang: Lang, texts: dict[str, str]) -> str:
    """Runs stage 4 with far too many tokens for the frame rate. Returns its error message, or '' if none."""
    config = setup.config(
        "tokens.kind=char tokens.source=null model.class=conv model.options={subsampling: 8}"
    )
    source, spelt = setup.folder / "spelt", {utt: " ".join("".join(t.split())) for utt, t in texts.items()}
    _write_unaudited(setup, source, spelt)
    with replace_folder(setup.folder / "lang_char") as draft:
        Lang.build(config.tokens, sorted(spelt.values()), lang.text).save(draft)
    try:
        filter_data(config, source, setup.folder / "lang_char", setup.folder / "audit_char", is_dev=False)
    except InputError as error:
        return str(error)
    return ""
