"""Finds systematic causes of audit failures: a wrong setting, as opposed to a few bad utterances.

It tries other settings on the data before it recommends one.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from ballast.audit.alignment import FrameRate, OutputFrames, find_unalignable
from ballast.audit.result import AuditResult
from ballast.audit.summary import Summary
from ballast.config.schema import AuditConfig, TokenConfig
from ballast.errors import InputError, some_of
from ballast.text.lang import UNKNOWN_ID, Lang

_UNITS = {
    "char": "characters",
    "word": "words",
    "phone": "phones",
    "bpe": "BPE pieces",
    "unigram": "unigram pieces",
}
_TRIAL_TEXTS = 20_000  # enough to learn a tokenizer from in seconds
_REMEDIES = {
    "unreadable": "check the paths and the audio format",
    "no_decoder": "install that",
    "bad_text": "mend those files",
    "no_audio": "check that audio and transcripts have the same ids",
    "no_text": "check that audio and transcripts have the same ids",
    "bad_segment": "check that times are in seconds, or give their unit with source.columns",
    "too_long": "cut the recordings with `ballast segment`",
    "shared_audio": "name the columns of their times or channels with source.columns",
    "unsupported": "export the cuts before they are mixed, padded or perturbed",
}


def find_systematic_cause(
    summary: Summary, sample: Callable[[], tuple[AuditResult, FrameRate]], lang: Lang, config: AuditConfig
) -> str | None:
    """Returns a sentence with the cause and the fix if too much is dropped or is <unk>, or else None.

    `sample` gives the audit of the corpus, or of a random part, to try other settings on.
    """
    if (share := summary.unknown_tokens / max(1, summary.tokens)) > config.max_unknown_share:
        return _explain_unknown(share, sample()[0], lang, config.max_unknown_share)
    for group in sorted(summary.with_action("dropped"), key=lambda group: (-group.findings, group.first)):
        first, reason = group.first, group.first.reason
        share = group.findings / (summary.examples if reason == "unalignable" else summary.utterances)
        # One utterance is no pattern, and dropping those without words is what the user asked for.
        if (
            group.findings > 1
            and share > config.max_drop_share
            and reason not in ("empty_text", "noise_only")
        ):
            if reason == "unalignable":
                result, rate = sample()
                cause = _explain_unalignable(share, result, lang, rate, config.max_drop_share)
            else:
                remedy = _REMEDIES.get(reason, "mend them")
                example = f"{first.utt}: {first.detail}"
                cause = f"{_percent(share)} of the utterances are dropped as {reason} ({example}); {remedy}"
            return f"{cause}, or raise audit.max_drop_share above {config.max_drop_share:g}"
    return None


def _explain_unknown(share: float, result: AuditResult, lang: Lang, limit: float) -> str:
    def unknown_share(targets: list[list[int]]) -> float:
        return sum(target.count(UNKNOWN_ID) for target in targets) / max(1, sum(map(len, targets)))

    texts = [example.text for example in result.examples if example.speed == 1]
    lacking = Counter(unit for text in texts for unit in lang.unknown_units(text))
    commonest = some_of(dict(lacking.most_common()), 12)
    cause = f"{_percent(share)} of the tokens are <unk>, as the tokenizer lacks {commonest}"
    cases = [{"case": "upper"}, {"case": "lower"}]
    for change in [*cases, *({"punctuation": "remove"} | case for case in [{}, *cases])]:
        other = lang.with_text(lang.text.model_copy(update=change))
        if (after := unknown_share([other.encode(other.normalise(text)) for text in texts])) <= limit:
            setting = " ".join(f"text.{key}={value}" for key, value in change.items())
            return f"{cause}; with {setting}, {_percent(after)}, so set that"
    return f"{cause}; learn the tokens from this text, or raise audit.max_unknown_share above {limit:g}"


def _explain_unalignable(share: float, result: AuditResult, lang: Lang, rate: FrameRate, limit: float) -> str:
    at = f" at subsampling {rate.subsampling}" if rate.subsampling else " by this model"
    cause = f"{_percent(share)} cannot be aligned with {_UNITS[lang.config.kind]}{at}"
    tried = []
    for description, setting, after in _trials(result, lang, rate):
        if after <= limit:
            return f"{cause}; {description}, {_percent(after)}; use {setting}"
        tried.append(f"{description}, {_percent(after)}")
    return "; ".join([cause, *tried, "check that the transcripts belong to the audio"])


def _trials(result: AuditResult, lang: Lang, rate: FrameRate) -> Iterator[tuple[str, str, float]]:
    """Yields what was tried, how to set it, and the share that still cannot be aligned."""

    def share(targets: Mapping[str, list[int]], output_frames: OutputFrames) -> float:
        each = [targets[example.original] for example in result.examples]
        return len(find_unalignable(result.examples, each, output_frames, result.min_frames)) / len(each)

    for factor, output_frames in sorted(rate.alternatives().items(), reverse=True):
        yield f"at subsampling {factor}", f"{rate.setting}{factor}", share(result.targets, output_frames)
    texts = {example.id: example.text for example in result.examples if example.speed == 1}
    sample = list(texts.values())[:: 1 + len(texts) // _TRIAL_TEXTS]
    for size in (500, 5000):
        if lang.config.kind == "char" or (lang.config.kind != "word" and len(lang.tokens) < size):
            with suppress(InputError):  # the text has more characters than that
                other = Lang.train(
                    TokenConfig.model_validate({"kind": "bpe", "vocab_size": size}), sample, lang.text
                )
                after = share({utt: other.encode(text) for utt, text in texts.items()}, rate.output_frames)
                yield f"with up to {size} BPE pieces", f"tokens.kind=bpe tokens.vocab_size={size}", after


def _percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%" if share < 0.1 else f"{share:.0%}"
