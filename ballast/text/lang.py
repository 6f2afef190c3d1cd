"""The lang directory: the model's output units, and the way from text to them and back."""

import io
from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from ballast.config.schema import TokenConfig
from ballast.errors import InputError
from ballast.storage import INFO_FILE, read_info, read_text, write_bytes, write_info, write_lines

BLANK, UNKNOWN = "<blk>", "<unk>"
BLANK_ID, UNKNOWN_ID = 0, 1
SPACE = "<space>"
_PIECES_FILE = "sentencepiece.model"
_WORD_START = "\u2581"  # SentencePiece's mark for a space


class Lang:
    """`encode` never returns `BLANK_ID`, whatever the text holds."""

    def __init__(self, config: TokenConfig, tokens: Sequence[str], piece_model: bytes | None = None) -> None:
        self.config = config
        self.tokens = list(tokens)
        self._piece_model = piece_model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=piece_model) if piece_model else None
        self._labels = {token: label for label, token in enumerate(tokens) if label != BLANK_ID}

    @classmethod
    def train(cls, config: TokenConfig, texts: Sequence[str]) -> "Lang":
        if not any(texts):
            raise InputError("every training transcript is empty; put the words after the ids in `text`.")
        if config.kind in ("char", "word"):
            units = {unit for text in texts for unit in _split(config, text)}
            return cls(config, [BLANK, UNKNOWN, *sorted(units - {BLANK, UNKNOWN})])
        piece_model = _train_pieces(config, texts)
        pieces = sentencepiece.SentencePieceProcessor(model_proto=piece_model)
        return cls(config, [pieces.id_to_piece(label) for label in range(len(pieces))], piece_model)

    @classmethod
    def load(cls, folder: Path, fix: str = "run stage 3 first (--stage 3)") -> "Lang":
        info = read_info(folder / INFO_FILE, "lang", fix)
        config = TokenConfig.model_validate(info["config"])
        rows = [line.split() for line in read_text(folder / "tokens.txt").split("\n") if line.strip()]
        if [row[1:] for row in rows] != [[str(label)] for label in range(info["size"])]:
            raise InputError(f"{folder}/tokens.txt has been changed or damaged; {fix}.")
        piece_model = (folder / _PIECES_FILE).read_bytes() if config.kind in ("bpe", "unigram") else None
        try:
            return cls(config, [row[0] for row in rows], piece_model)
        except RuntimeError:
            raise InputError(f"{folder / _PIECES_FILE} is damaged; {fix}.") from None

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        write_lines(folder / "tokens.txt", (f"{token} {label}" for label, token in enumerate(self.tokens)))
        if self._piece_model:
            write_bytes(folder / _PIECES_FILE, self._piece_model)
        write_info(folder / INFO_FILE, "lang", config=self.config.to_dict(), size=len(self.tokens))

    def encode(self, text: str) -> list[int]:
        if self._pieces is not None:
            return list(self._pieces.encode(text))
        return [self._labels.get(unit, UNKNOWN_ID) for unit in _split(self.config, text)]

    def decode(self, labels: Sequence[int]) -> str:
        units = [self.tokens[label] for label in labels]
        if self.config.kind == "word":
            return " ".join(units)
        space = SPACE if self.config.kind == "char" else _WORD_START
        return " ".join("".join(unit.replace(space, " ") for unit in units).split())


def _split(config: TokenConfig, text: str) -> list[str]:
    if config.kind == "word":
        return text.split()
    return [SPACE if char == " " else char for char in " ".join(text.split())]


def _train_pieces(config: TokenConfig, texts: Sequence[str]) -> bytes:
    characters = {_WORD_START}.union(*texts) - {" "}
    smallest = len(characters) + len((BLANK, UNKNOWN))
    if config.vocab_size < smallest:
        raise InputError(
            f"tokens.vocab_size={config.vocab_size} is too few for the characters; set at least {smallest}."
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=config.kind,
        vocab_size=config.vocab_size,
        hard_vocab_limit=False,  # shrink a vocabulary that the text cannot fill
        character_coverage=1.0,
        normalization_rule_name="identity",  # the default rewrites letters, and turns ZWNJ into a space
        max_sentence_length=1 << 30,  # longer lines would be left out without a word
        # As the padding piece, blank can never match text. As a user-defined symbol it would.
        pad_id=BLANK_ID,
        pad_piece=BLANK,
        unk_id=UNKNOWN_ID,
        unk_piece=UNKNOWN,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # the same pieces on every machine
        minloglevel=2,
    )
    return model.getvalue()
