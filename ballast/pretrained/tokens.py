"""Turns a published model's tokenizer into Ballast's tokens, and matches them to its output rows."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ballast.config.schema import TextConfig, TokenConfig
from ballast.errors import InputError
from ballast.models.published.library import import_transformers
from ballast.pretrained.source import Source
from ballast.text.lang import BLANK, SPACE, UNKNOWN, Lang


@dataclass(frozen=True)
class Vocabulary:
    """Ballast's tokens, and the source's output row of each. `<unk>` may have none."""

    lang: Lang
    rows: dict[str, int]


def read_vocabulary(source: Source, outputs: int, blank_row: int, adapter: str | None) -> Vocabulary:
    """Reads the tokenizer of a model with that many outputs.

    Special tokens, such as `<s>`, are left out, as is any token that has no output row.
    """
    if vocab := source.settings("vocab.json"):
        has_languages = isinstance(next(iter(vocab.values())), dict)
        for table in vocab.values() if has_languages else [vocab]:
            _check_rows(source, table)
        return _of_characters(source, outputs, adapter if has_languages else None)
    if model := source.settings("tokenizer.json").get("model"):
        return _of_pieces(source, model, outputs, blank_row)
    raise InputError(f"{source.name} has an output layer, but neither vocab.json nor tokenizer.json; add it.")


def _check_rows(source: Source, table: dict[str, Any]) -> None:
    for token, row in table.items():
        if type(row) is not int or row < 0:
            raise InputError(
                f"{source.folder / 'vocab.json'} has {json.dumps(row)} for {token}; "
                "give each token its output row, as a whole number without quotes."
            )


def _of_characters(source: Source, outputs: int, language: str | None) -> Vocabulary:
    options = {"target_lang": language} if language else {}
    tokenizer = import_transformers().Wav2Vec2CTCTokenizer.from_pretrained(source.folder, **options)
    names = {tokenizer.pad_token: BLANK, tokenizer.unk_token: UNKNOWN}
    names |= {tokenizer.word_delimiter_token: SPACE, " ": SPACE}
    special = {tokenizer.bos_token, tokenizer.eos_token, "<s>", "</s>", "<pad>"} - names.keys()
    rows: dict[str, int] = {}
    for token, row in sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]):
        if row < outputs and token not in special and (token in names or token.split() == [token]):
            # With do_lower_case the tokens are capitals, and the library writes them in lower case.
            rows.setdefault(names.get(token, token.lower() if tokenizer.do_lower_case else token), row)
    if BLANK not in rows:
        raise InputError(
            f"{source.name} has no output for its blank, {tokenizer.pad_token}; check vocab.json."
        )
    plain = rows.keys() - {BLANK, UNKNOWN, SPACE}
    is_phonetic = "Phoneme" in source.settings("tokenizer_config.json").get("tokenizer_class", "")
    return Vocabulary(Lang(TokenConfig(kind="word" if is_phonetic else "char"), rows, _text_of(plain)), rows)


def _of_pieces(source: Source, model: dict[str, Any], outputs: int, blank_row: int) -> Vocabulary:
    """Rebuilds the SentencePiece model from which a tokenizer.json was made."""
    from sentencepiece import sentencepiece_model_pb2 as proto

    if model.get("type") not in ("BPE", "Unigram"):
        raise InputError(f"{source.name} has a tokenizer of type {model.get('type')}, not BPE or Unigram.")
    is_bpe = model["type"] == "BPE"
    # SentencePiece's BPE merges in the order of its pieces.
    scores = {piece: -row for piece, row in model["vocab"].items()} if is_bpe else dict(model["vocab"])
    listed = model["vocab"] if is_bpe else {piece: row for row, piece in enumerate(scores)}
    rows = {piece: row for piece, row in listed.items() if row < outputs and row != blank_row}
    plain = [piece for piece in rows if piece != UNKNOWN]
    pieces = proto.ModelProto()
    pieces.trainer_spec.model_type = proto.TrainerSpec.BPE if is_bpe else proto.TrainerSpec.UNIGRAM
    pieces.normalizer_spec.name = "identity"
    pieces.pieces.add(piece=UNKNOWN, type=proto.ModelProto.SentencePiece.UNKNOWN)
    for piece in plain:
        pieces.pieces.add(piece=piece, score=scores[piece])
    config = TokenConfig(kind="bpe" if is_bpe else "unigram", vocab_size=len(plain) + 2)
    lang = Lang(config, plain, _text_of(plain), pieces.SerializeToString())
    return Vocabulary(lang, rows | {BLANK: blank_row})


def _text_of(tokens: Iterable[str]) -> TextConfig:
    """Returns the normalisation that brings text to the case and the punctuation of these tokens."""
    letters = "".join(token for token in tokens if not token.startswith(("<", "[")))
    punctuation = "keep" if {".", ","} <= set(letters) else "remove"
    case = "upper" if letters.isupper() else "lower" if letters.islower() else "keep"
    return TextConfig.model_validate({"case": case, "punctuation": punctuation})
