"""The lang directory: the model's output units, and the way from text to them and back."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import kaldialign
import numpy as np
import sentencepiece

from ballast.config.files import require_same, user_path
from ballast.config.schema import Config, TextConfig, TokenConfig
from ballast.errors import InputError, some_of
from ballast.storage.files import (
    INFO_FILE,
    digest_of,
    read_info,
    read_lines,
    write_bytes,
    write_info,
    write_lines,
)
from ballast.text.lexicon import (
    LEXICON_FILE,
    Lexicon,
    find_lexicon,
    load_lexicon,
    read_lexicon,
    write_lexicon,
)
from ballast.text.normalisation import RULES, normalise
from ballast.text.pronunciation import Pronouncer

BLANK, UNKNOWN = "<blk>", "<unk>"
BLANK_ID, UNKNOWN_ID = 0, 1
SPACE = "<space>"
_BYTE = re.compile("<0x[0-9A-F]{2}>")
_COMMON_WORDS = 1000
_PHONE_KEYS = ("word_ends", "stress", "guess")
_WORD_END = "_E"  # as Kaldi marks a word's last phone
_PIECES_FILE = "sentencepiece.model"
WORD_START = "\u2581"  # SentencePiece's mark for a space


class Lang:
    """The model's token inventory, with the text normalisation and the tokenizer that go with it.

    `encode` never returns `BLANK_ID`, whatever the text holds and whoever made the tokenizer.
    """

    def __init__(
        self,
        config: TokenConfig,
        units: Iterable[str],
        text: TextConfig,
        piece_model: bytes | None = None,
        lexicon: Lexicon | None = None,
        rules: int = RULES,
    ) -> None:
        self.config = config
        self.text = text
        self.tokens = [BLANK, UNKNOWN, *(unit for unit in units if unit not in (BLANK, UNKNOWN))]
        # The version of the normalisation. Another toolkit's tokens may tell two apostrophes apart.
        self.rules = 1 if rules > 1 and any("\u2019" in token for token in self.tokens) else rules
        self._piece_model = piece_model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=piece_model) if piece_model else None
        self.labels = {token: label for label, token in enumerate(self.tokens) if label != BLANK_ID}
        self.space = self.labels.get(SPACE) if config.kind in ("char", "phone") else None
        # The labels that only stand between words.
        self.separators = [label for label in (self.space, self.labels.get(WORD_START)) if label]
        self._marks_ends = config.kind == "phone" and config.word_ends == "marked"
        self.lexicon = lexicon or {}  # of phones only, with the commonest words first
        self._words = {units: word for word, variants in reversed(self.lexicon.items()) for units in variants}

    @classmethod
    def build(
        cls,
        config: TokenConfig,
        texts: Sequence[str],
        text: TextConfig,
        data: Path = Path("data"),
        rules: int = RULES,
    ) -> "Lang":
        """Adopts the tokenizer that `config` names, or else learns one from the texts."""
        if config.source is None:
            return cls.train(config, texts, text, data, rules)
        other = cls.adopt(user_path(config.source))
        return cls(
            other._in_place_of(config),
            other.tokens,
            text,
            other._piece_model,
            other.lexicon,
            other.rules,
        )

    @classmethod
    def train(
        cls,
        config: TokenConfig,
        texts: Sequence[str],
        text: TextConfig,
        data: Path = Path("data"),
        rules: int = RULES,
    ) -> "Lang":
        """Learns the tokens from `texts`, or for phones takes them from a lexicon.

        `data` is the folder of the data directories, where stage 1 may have put the corpus's lexicon.
        """
        texts = [normalise(line, text, rules) for line in texts]
        if not any(texts):
            raise InputError(
                "no transcript has a word; put the words after the ids, and check text.noise_tags."
            )
        if config.kind == "phone":
            path = find_lexicon(config.lexicon) if config.lexicon else data / LEXICON_FILE
            if not (config.lexicon or path.exists()):
                raise InputError(
                    f"tokens.kind=phone needs pronunciations, and there is no {path}; set tokens.lexicon."
                )
            lexicon = read_lexicon(path, lambda word: normalise(word, text, rules))
            return cls._of_phones(config, lexicon, texts, text, rules)
        if config.kind in ("char", "word"):
            return cls(
                config, sorted({unit for line in texts for unit in _split(config, line)}), text, rules=rules
            )
        piece_model = _train_pieces(config, texts)
        return cls(config, _list_pieces(piece_model), text, piece_model, rules=rules)

    @classmethod
    def _of_phones(
        cls, config: TokenConfig, given: Lexicon, texts: Sequence[str], text: TextConfig, rules: int
    ) -> "Lang":
        counts = Counter(word for line in texts for word in line.split())
        listed = cls(config, [], text, lexicon=_adapt(given, config))
        lexicon = listed.lexicon | listed.guess(counts)
        phones = sorted({phone for variants in lexicon.values() for units in variants for phone in units})
        if config.word_ends == "marked":  # every phone in both forms, since a later word may need either
            phones = sorted(
                {phone.removesuffix(_WORD_END) + end for phone in phones for end in ("", _WORD_END)}
            )
        by_count = {word: lexicon[word] for word in sorted(lexicon, key=lambda word: (-counts[word], word))}
        units = [SPACE, *phones] if config.word_ends == "space" else phones
        return cls(config, dict.fromkeys(units), text, lexicon=by_count, rules=rules)

    @classmethod
    def adopt(cls, path: Path) -> "Lang":
        """Imports the tokens of any toolkit's lang directory, or of a SentencePiece model.

        Tokens from another toolkit are renumbered.
        """
        if (path / INFO_FILE).exists():
            return cls.load(path / "lang" if (path / "lang").is_dir() else path, "name a lang directory")
        models = sorted(path.glob("*.model")) if path.is_dir() else [path]
        # icefall keeps two copies of its model.
        if len(contents := {model.read_bytes() for model in models}) > 1:
            raise InputError(
                f"{path} has several models ({some_of(model.name for model in models)}); name one."
            )
        for piece_model in contents:
            try:
                return cls(TokenConfig(kind="bpe"), _list_pieces(piece_model), TextConfig(), piece_model)
            except RuntimeError:
                raise InputError(
                    f"{models[0]} is not a SentencePiece model; name one, or a lang directory."
                ) from None
        if not (path / "tokens.txt").is_file():
            raise InputError(
                f"{path} has neither a SentencePiece .model nor tokens.txt; name a lang directory."
            )
        units = dict.fromkeys(line.split()[0] for _, line in read_lines(path / "tokens.txt"))
        plain = [unit for unit in units if unit == SPACE or not re.fullmatch(r"<.+>|#\d+", unit)]
        is_char = all(len(unit) == 1 or unit == SPACE for unit in plain)
        renamed = [SPACE if is_char and unit == WORD_START else unit for unit in plain]
        return cls(TokenConfig(kind="char" if is_char else "word"), renamed, TextConfig())

    @classmethod
    def load(cls, folder: Path, fix: str = "run stage 3 first (--stage 3)") -> "Lang":
        """Reads a lang directory that `save` wrote. `fix` is the advice that an error message ends with."""
        info = read_info(folder / INFO_FILE, "lang", fix)
        config, text = (
            TokenConfig.model_validate(info["config"]),
            TextConfig.model_validate(info.get("text", {})),
        )
        rows = [line.split() for _, line in read_lines(folder / "tokens.txt")]
        if [row[1:] for row in rows] != [[str(label)] for label in range(info["size"])]:
            raise InputError(f"{folder}/tokens.txt has been changed or damaged; {fix}.")
        piece_model = (folder / _PIECES_FILE).read_bytes() if config.kind in ("bpe", "unigram") else None
        lexicon = load_lexicon(folder / LEXICON_FILE) if config.kind == "phone" else None
        try:
            return cls(config, [row[0] for row in rows], text, piece_model, lexicon, info.get("rules", 1))
        except RuntimeError:
            raise InputError(f"{folder / _PIECES_FILE} is damaged; {fix}.") from None

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.write_tokens(folder)
        if self._piece_model:
            write_bytes(folder / _PIECES_FILE, self._piece_model)
        if self.lexicon:
            write_lexicon(folder / LEXICON_FILE, self.lexicon)
        settings = {"config": self.config.to_dict(), "text": self.text.to_dict(), "rules": self.rules}
        write_info(folder / INFO_FILE, "lang", size=len(self.tokens), **settings)

    def write_tokens(self, folder: Path) -> None:
        write_lines(folder / "tokens.txt", (f"{token} {label}" for label, token in enumerate(self.tokens)))

    def require(self, config: Config, folder: Path) -> None:
        """Refuses a lang directory that stage 3 made with other settings."""
        tokens = self._in_place_of(config.tokens) if config.tokens.source else config.tokens
        require_same(self.config, tokens, "tokens", folder, stage=3)
        require_same(self.text, config.text, "text", folder, stage=3)

    def _in_place_of(self, config: TokenConfig) -> TokenConfig:
        """Returns `config` with the keys that these tokens decide, for a run that adopts them."""
        return config.model_copy(update=self.config.model_dump(include={"kind", *_PHONE_KEYS}))

    def digest(self) -> str:
        """Returns a hash of all that decides how a transcript becomes labels."""
        pieces = (self._piece_model or b"").hex()
        return digest_of(
            [self.config.kind, self.text.non_defaults(), pieces, *self.tokens, *self.lexicon.items()]
        )

    def with_text(self, text: TextConfig) -> "Lang":
        """Returns a copy with the same tokens and other normalisation settings."""
        return Lang(self.config, self.tokens, text, self._piece_model, self.lexicon, self.rules)

    def normalise(self, text: str, settings: TextConfig | None = None) -> str:
        return normalise(text, settings or self.text, self.rules)

    def encode(self, text: str) -> list[int]:
        """Returns the token ids of a text that has already been normalised."""
        return [self.labels.get(unit, UNKNOWN_ID) for unit in self._units(text)]

    def adapt(self, lexicon: Lexicon) -> Lexicon:
        """Returns a user's lexicon with its phones as these tokens have them."""
        return _adapt(lexicon, self.config) if self.config.kind == "phone" else lexicon

    def guess(self, words: Iterable[str]) -> Lexicon:
        """Returns pronunciations for those words that the lexicon lacks, if `tokens.guess` allows it."""
        if not (self.lexicon and self.config.guess):
            return {}
        lacking = [word for word in words if word not in self.lexicon]
        guessed = self._pronouncer(lacking) if lacking else {}
        return self.adapt({word: [phones] for word, phones in guessed.items()})

    @cached_property
    def _pronouncer(self) -> Pronouncer:
        plain = {
            word: [(*units[:-1], units[-1].removesuffix(_WORD_END)) for units in variants]
            for word, variants in self.lexicon.items()
        }
        return Pronouncer(plain if self._marks_ends else self.lexicon)

    def unknown_units(self, text: str) -> list[str]:
        """Returns the characters of `text` that become <unk>, or the words if tokens are words or phones."""
        if self.lexicon:
            return [word for word in text.split() if word not in self.lexicon]
        unknown = [unit for unit in self._units(text) if self.labels.get(unit, UNKNOWN_ID) == UNKNOWN_ID]
        return list("".join(unknown)) if self._pieces is not None else unknown

    def decode(self, labels: Sequence[int]) -> str:
        """Returns the text that a sequence of token ids spells. Phones are looked up in the lexicon."""
        units = [self.tokens[label] for label in labels]
        if self.config.kind == "word":
            return " ".join(units)
        if self.lexicon:
            spans = self.word_spans(labels)
            return " ".join(self._word_for(tuple(units[span])) for span in spans)
        space = SPACE if self.config.kind == "char" else WORD_START
        # A model with byte fallback spells rare characters as pieces such as <0xE4>.
        encoded = (
            bytes.fromhex(u[3:5]) if _BYTE.fullmatch(u) else u.replace(space, " ").encode() for u in units
        )
        return " ".join(b"".join(encoded).decode(errors="replace").split())

    def word_spans(self, labels: Sequence[int]) -> list[slice]:
        """Returns the slice of `labels` that each word covers, without the space tokens."""
        spans: list[slice] = []
        is_open = False
        for place, label in enumerate(labels):
            token = self.tokens[label]
            if label == self.space or (self._pieces is not None and token == WORD_START):
                is_open = False
                continue
            is_first = self.config.kind == "word" or (self._pieces is not None and token[0] == WORD_START)
            spans.append(slice(spans.pop().start if is_open and not is_first else place, place + 1))
            is_open = not (self._marks_ends and (token.endswith(_WORD_END) or label == UNKNOWN_ID))
        return spans

    def spelled_words(self, labels: Sequence[int]) -> Iterator[tuple[tuple[int, ...], str]]:
        """Yields the words that `labels` spell exactly, each after its own labels."""
        for span in self.word_spans(labels):
            is_after_mark = span.start > 0 and self.tokens[labels[span.start - 1]] == WORD_START
            spelling = tuple(labels[span.start - (self._pieces is not None and is_after_mark) : span.stop])
            units = tuple(self.tokens[label] for label in spelling)
            if UNKNOWN_ID not in spelling and (
                word := self._words.get(units) if self.lexicon else self.decode(spelling)
            ):
                yield spelling, word

    def _word_for(self, phones: tuple[str, ...]) -> str:
        """Returns the commonest word with this pronunciation, or else the nearest common word, or <unk>."""
        if phones in self._words:
            return self._words[phones]
        words, variants, bags = self._common_words
        # Two strings are at least as far apart as their bags of phones, which rules most words out at once.
        shared = np.minimum(bags, self._bag(phones)).sum(axis=1)
        near = np.flatnonzero(2 * (np.maximum(bags.sum(axis=1), len(phones)) - shared) <= len(phones))
        found = ((kaldialign.edit_distance(variants[row], phones)["total"], row) for row in near.tolist())
        distance, row = min(found, default=(len(phones), 0))
        return words[row] if 2 * distance <= len(phones) else UNKNOWN

    @cached_property
    def _common_words(self) -> tuple[list[str], list[tuple[str, ...]], np.ndarray]:
        """For each pronunciation of the commonest words: the word, its phones, and their counts."""
        rows = [
            (w, units) for w, variants in islice(self.lexicon.items(), _COMMON_WORDS) for units in variants
        ]
        return [w for w, _ in rows], [units for _, units in rows], np.array([self._bag(u) for _, u in rows])

    def _bag(self, phones: Sequence[str]) -> np.ndarray:
        labels = [self.labels.get(phone, UNKNOWN_ID) for phone in phones]
        return np.bincount(labels, minlength=len(self.tokens)).astype(np.int16)

    def _units(self, text: str) -> list[str]:
        if self.lexicon:
            words = (self.lexicon.get(word, [(UNKNOWN,)])[0] for word in text.split())
            space = () if self._marks_ends else (SPACE,)
            return [unit for phones in words for unit in (*space, *phones)][len(space) :]
        if self._pieces is not None:
            return list(self._pieces.encode(text, out_type=str))
        return _split(self.config, text)


def _adapt(lexicon: Lexicon, config: TokenConfig) -> Lexicon:
    """Removes the phones' stress and marks each word's last phone, as far as `config` says."""

    def adapted(phones: tuple[str, ...]) -> tuple[str, ...]:
        if config.stress == "remove":
            phones = tuple(phone.rstrip("012") or phone for phone in phones)
        return (
            (*phones[:-1], phones[-1].removesuffix(_WORD_END) + _WORD_END)
            if config.word_ends == "marked"
            else phones
        )

    return {word: list(dict.fromkeys(map(adapted, variants))) for word, variants in lexicon.items()}


def _list_pieces(piece_model: bytes) -> list[str]:
    pieces = sentencepiece.SentencePieceProcessor()
    pieces.load_from_serialized_proto(piece_model)
    return [
        pieces.id_to_piece(i)
        for i in range(len(pieces))
        if not (pieces.is_control(i) or pieces.is_unknown(i))
    ]


def _split(config: TokenConfig, text: str) -> list[str]:
    if config.kind == "word":
        return text.split()
    return [SPACE if char == " " else char for char in " ".join(text.split())]


def _train_pieces(config: TokenConfig, texts: Sequence[str]) -> bytes:
    characters = {WORD_START}.union(*texts) - {" "}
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
        max_sentence_length=1 << 30,  # longer lines would be silently left out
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
