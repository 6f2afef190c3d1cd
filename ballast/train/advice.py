"""Tells a poor model's user whether it has memorised its data or learned little, and what helps."""

from ballast.config.schema import Config

POOR_ERROR = 35.0  # token error on dev, in per cent, from which a run ends with advice
_FEW_HOURS = 3.0
_FEW_TOKENS = 50  # about an alphabet's, so that no unit could be smaller


def advise(
    config: Config, tokens: int, train_error: float, dev_error: float, hours: float
) -> tuple[str, str]:
    """Returns the cause of a poor result, and a message.

    The errors are token error rates, on training audio without augmentation and on dev.
    """
    evidence = (
        f"it gets {train_error:.0f}% of the tokens wrong in its training data, and {dev_error:.0f}% on dev"
    )
    size = f"{hours:.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
    helps = []
    has_memorised = 2 * train_error < dev_error
    if not has_memorised:
        helps.append(f"more epochs (train.epochs is {config.train.epochs})")
        if config.optim.name != "muon":
            helps.append("optim.name=muon")
        helps.append("checking the transcripts with `ballast align`")
    if has_memorised or hours < _FEW_HOURS:
        helps += ["starting from a trained model (--init)", f"more data than these {size}, from more sources"]
    if config.tokens.kind in ("bpe", "unigram", "word") and tokens > _FEW_TOKENS:
        helps.append("smaller units (tokens.kind=char, or phone with a lexicon)")
    if config.graph.enabled and not (config.graph.text or config.graph.arpa):
        helps.append("more text for the language model (graph.text)")
    cause, finding = ("memorised", "memorised its data") if has_memorised else ("underfit", "learned little")
    ending = " More epochs will not." if has_memorised else ""
    return cause, f"the model has {finding}: {evidence}. These help: {'; '.join(helps)}.{ending}"
