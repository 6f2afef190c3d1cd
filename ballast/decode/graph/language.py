"""Stage 7: makes the language model, spells its words, and compiles k2's graph where that is to be used."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ballast.config.files import user_path
from ballast.config.schema import GraphConfig
from ballast.data.corpus.directory import require_file
from ballast.data.corpus.tables import table_entries
from ballast.decode.graph.costs import STAND_INS, with_stand_ins
from ballast.decode.graph.engine import compile_for_k2, obstacle, suits_k2
from ballast.decode.graph.folder import ARPA_FILE, Engine, GraphInfo, SpelledWord, write_spellings
from ballast.decode.graph.origin import dev_text, graph_origin
from ballast.decode.graph.spelling import Speller, Spelling
from ballast.errors import InputError, some_of
from ballast.storage.files import check_apart, digest_of, read_lines
from ballast.storage.variants import remove_variant, replace_variant
from ballast.text.lang import Lang
from ballast.text.lm.arpa import Entry, read_arpa, write_through
from ballast.text.lm.kneser_ney import MAX_WORDS, Mixture
from ballast.text.lm.ngrams import collect, ngrams_in
from ballast.text.normalisation import is_unspaced

_BYTES_PER_WORD = 20  # more than any text has, so that a larger file can be refused unread


class _Vocabulary:
    """Notes the words of a language model, and counts its n-grams, as they pass."""

    def __init__(self, speller: Speller) -> None:
        self._speller = speller
        self.forms: dict[str, str] = {}  # by the word as the model lists it
        self.scores: dict[str, float] = {}
        self.ngrams = 0

    def watch(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        stand_ins = set(STAND_INS)
        for entry in entries:
            words = entry[0]
            if len(words) == 1 and words[0] not in stand_ins and (form := self._speller.form_of(words[0])):
                self.forms[words[0]], self.scores[words[0]] = form, entry[1]
            self.ngrams += 1
            yield entry
        self.ngrams -= len(stand_ins)

    def spelled(self, spellings: Mapping[str, Sequence[Spelling]]) -> list[SpelledWord]:
        """Returns every spelling of every word, the likeliest word first."""
        return [
            SpelledWord(word, self.forms[word], self.scores[word], spelling)
            for word in sorted(self.forms, key=lambda word: -self.scores[word])
            for spelling in spellings.get(self.forms[word], ())
        ]


class _Task:
    """The transcripts of training and dev, and the units in which the language model takes them."""

    def __init__(self, config: GraphConfig, data: Path, lang: Lang) -> None:
        self.config, self.data, self.lang = config, data, lang
        self.texts = _transcripts(require_file(data, "text"), lang)
        suits_tokens = is_unspaced(self.texts) and not (config.arpa or config.lexicon or lang.lexicon)
        self.of_tokens = config.units == "token" or (config.units == "auto" and suits_tokens)
        self.unit = "tokens" if self.of_tokens else "words"
        self.speller = Speller(lang, self.of_tokens, config.lexicon)
        dev = dev_text(data)
        self.dev = list(map(self._split, _transcripts(dev, lang))) if dev.is_file() else []

    def language_model(self) -> tuple[Iterator[Entry], str]:
        """Reads or estimates the model. Returns its entries, and a description."""
        config = self.config
        if config.arpa:
            return read_arpa(user_path(config.arpa)), config.arpa
        added = map(self._split, _added_text(config, self.lang))
        mixture = Mixture(map(self._split, self.texts), added, self.dev, config.order)
        source = f"a {config.order}-gram model of the {self.unit} in {self.data / 'text'}"
        if config.text:
            source += (
                f", at a weight of {mixture.weight:g}, and the {mixture.text_words} in {some_of(config.text)}"
            )
        return mixture.entries(), source

    def token_counts(self) -> list[int]:
        """Returns how often each label occurs in the transcripts, which is flashlight's prior."""
        counts = Counter(label for text in self.texts for label in self.lang.encode(text))
        return [counts[label] for label in range(len(self.lang.tokens))]

    def _split(self, text: str) -> list[str]:
        return (
            [self.lang.tokens[label] for label in self.lang.encode(text)] if self.of_tokens else text.split()
        )


def make_graph(config: GraphConfig, data: Path, lang_folder: Path, folder: Path) -> str:
    """Builds the graph folder, and returns what was done, in words.

    Where there can be no graph, that is no error: none is left in `folder`, and stage 8 decodes greedily.
    """
    lang = Lang.load(lang_folder)
    _check_sources(config, folder)
    origin = graph_origin(folder, config, data, lang)
    if reason := obstacle(config, lang):
        remove_variant(folder, origin.variant)
        return f"No graph, so decoding will be greedy: {reason}"
    task = _Task(config, data, lang)
    entries, source = task.language_model()
    with replace_variant(folder, origin) as draft:
        return f"{folder}: {_write_graph(task, entries, source, draft)}"


def _write_graph(task: _Task, entries: Iterable[Entry], source: str, folder: Path) -> str:
    """Writes the files of a graph folder in one pass over `entries`, and describes the result."""
    config, lang, vocabulary = task.config, task.lang, _Vocabulary(task.speller)
    written = vocabulary.watch(write_through(with_stand_ins(entries), folder / ARPA_FILE))
    sample = collect(written, vocabulary.forms.get, wanted=ngrams_in(task.dev))
    forms = dict.fromkeys(vocabulary.forms.values())
    if not (spellings := task.speller(forms)):
        raise InputError(
            f"no word of {source} can be spelled with the model's tokens ({some_of(forms)}); "
            "check its case against text.case, or give graph.lexicon."
        )
    write_spellings(folder, spelled := vocabulary.spelled(spellings))
    words = [word for sentence in task.dev for word in sentence]
    unknown_share = sum(word not in spellings for word in words) / len(words) if words else None
    compiled = None
    if suits_k2(config, vocabulary.ngrams, unknown_share):
        known = {word: form for word, form in vocabulary.forms.items() if form in spellings}
        model = collect(read_arpa(folder / ARPA_FILE), known.get)
        compiled = compile_for_k2(model, config, spellings, lang, task.of_tokens, folder)
    if compiled and compiled.lost:
        source += f", without {compiled.lost} of its {compiled.histories} histories, to fit graph.max_arcs"
    info = GraphInfo(
        language_model=source,
        tokens=digest_of(lang.tokens),
        of_tokens=task.of_tokens,
        words=len(spellings) + 1,
        engine=Engine.K2 if compiled else Engine.FLASHLIGHT,
        spellings=len(spelled),
        token_counts=task.token_counts(),
        perplexity=round(sample.perplexity(task.dev), 2) if words else None,
        unknown_share=unknown_share,
    )
    info.write(folder)
    size = f"{compiled.arcs} arcs" if compiled else f"{vocabulary.ngrams} n-grams"
    return _describe(info, size, [form for form in forms if form not in spellings], task.unit)


def _describe(info: GraphInfo, size: str, lacking: Sequence[str], unit: str) -> str:
    lines = [f"{info.words - 1} words and {size}, from {info.language_model}; {info.engine} will search it."]
    if lacking:
        lines.append(f"Left out {len(lacking)} words that cannot be spelled: {some_of(lacking)}.")
    if info.perplexity is not None:
        lacks = f"it lacks {info.unknown_share:.2%} of the {unit}"
        lines.append(f"On dev, the perplexity is {info.perplexity:.1f}; {lacks}.")
    return " ".join(lines)


def _check_sources(config: GraphConfig, folder: Path) -> None:
    if config.arpa and config.text:
        raise InputError("graph.text cannot be added to the finished model graph.arpa; set only one of them.")
    for source in filter(None, (config.arpa, config.lexicon, *config.text)):
        check_apart(user_path(source), folder)
    paths = list(map(user_path, config.text))
    for path in paths:
        if not path.is_file():
            raise InputError(f"the text file {path} does not exist; check graph.text.")
    if (
        sum(path.stat().st_size * (3 if path.suffix == ".gz" else 1) for path in paths)
        > _BYTES_PER_WORD * MAX_WORDS
    ):
        raise InputError(f"graph.text is far larger than the limit of {MAX_WORDS:,} words; use a part of it.")


def _transcripts(path: Path, lang: Lang) -> list[str]:
    return sorted(lang.normalise(text) for _, text, _ in table_entries(path))


def _added_text(config: GraphConfig, lang: Lang) -> Iterator[str]:
    for path in map(user_path, config.text):
        sentences = filter(None, (lang.normalise(line) for _, line in read_lines(path)))
        if (first := next(sentences, None)) is None:
            raise InputError(f"{path} has no words; graph.text takes files with a sentence a line.")
        yield first
        yield from sentences
