"""Stage 7: makes the language model, spells its words, and compiles k2's graph where that is to be used."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ballast.config.files import user_path
from ballast.config.schema import GraphConfig
from ballast.data.corpus.directory import require_file
from ballast.data.corpus.tables import table_entries
from ballast.decode.graph.costs import STAND_INS, with_stand_ins
from ballast.decode.graph.folder import ARPA_FILE, Engine, GraphInfo, SpelledWord, write_spellings
from ballast.decode.graph.origin import dev_text, graph_origin
from ballast.decode.graph.size import arcs_of_history, arcs_of_model
from ballast.decode.graph.spelling import Speller, Spelling
from ballast.errors import InputError, some_of
from ballast.storage.files import check_apart, digest_of, read_lines
from ballast.storage.variants import remove_variant, replace_variant
from ballast.system import installed
from ballast.text.lang import Lang
from ballast.text.lm.arpa import Entry, read_arpa, write_through
from ballast.text.lm.kneser_ney import MAX_WORDS, Mixture
from ballast.text.lm.ngrams import Ngrams, collect, ngrams_in
from ballast.text.normalisation import is_unspaced

_CLOSED_VOCABULARY = 0.005  # the share of unknown words on dev up to which k2's fixed word list will do
_K2_NGRAMS, _MOST_K2_NGRAMS = 200_000, 20_000_000  # with a choice of engines, and without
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


def make_graph(config: GraphConfig, data: Path, lang_folder: Path, folder: Path) -> str:
    """Builds the graph folder, and returns what was done, in words.

    Where there can be no graph, that is no error: none is left in `folder`, and stage 8 decodes greedily.
    """
    lang = Lang.load(lang_folder)
    _check_sources(config, folder)
    origin = graph_origin(folder, config, data, lang)
    if obstacle := _obstacle(config, lang):
        remove_variant(folder, origin.variant)
        return f"No graph, so decoding will be greedy: {obstacle}"
    texts = _transcripts(require_file(data, "text"), lang)
    suits_tokens = is_unspaced(texts) and not (config.arpa or config.lexicon or lang.lexicon)
    of_tokens = config.units == "token" or (config.units == "auto" and suits_tokens)
    speller = Speller(lang, of_tokens, config.lexicon)

    def split(text: str) -> list[str]:
        return [lang.tokens[label] for label in lang.encode(text)] if of_tokens else text.split()

    dev = list(map(split, _transcripts(dev_text(data), lang))) if dev_text(data).is_file() else []
    if config.arpa:
        entries, source = read_arpa(user_path(config.arpa)), config.arpa
    else:
        mixture = Mixture(map(split, texts), map(split, _added_text(config, lang)), dev, config.order)
        entries, source = mixture.entries(), _describe(mixture, config, data, of_tokens)
        del mixture  # its arrays are freed once the entries are written
    with replace_variant(folder, origin) as draft:
        vocabulary = _Vocabulary(speller)
        written = vocabulary.watch(write_through(with_stand_ins(entries), draft / ARPA_FILE))
        sample = collect(written, vocabulary.forms.get, wanted=ngrams_in(dev))
        forms = dict.fromkeys(vocabulary.forms.values())
        if not (spellings := speller(forms)):
            raise InputError(
                f"no word of {source} can be spelled with the model's tokens ({some_of(forms)}); "
                "check its case against text.case, or give graph.lexicon."
            )
        write_spellings(draft, spelled := vocabulary.spelled(spellings))
        words = [word for sentence in dev for word in sentence]
        unknown_share = sum(word not in spellings for word in words) / len(words) if words else None
        size = f"{len(spellings)} words and {vocabulary.ngrams} n-grams"
        if model := _model_for_k2(config, draft, vocabulary, spellings, len(lang.tokens), unknown_share):
            arcs, loss = _compile(model, config, spellings, lang, of_tokens, draft)
            size, source = f"{len(spellings)} words and {arcs} arcs", source + loss
        counts = Counter(label for text in texts for label in lang.encode(text))
        info = GraphInfo(
            language_model=source,
            tokens=digest_of(lang.tokens),
            of_tokens=of_tokens,
            words=len(spellings) + 1,
            engine=Engine.K2 if model else Engine.FLASHLIGHT,
            spellings=len(spelled),
            token_counts=[counts[label] for label in range(len(lang.tokens))],
            perplexity=round(sample.perplexity(dev), 2) if words else None,
            unknown_share=unknown_share,
        )
        info.write(draft)
    lines = [f"{folder}: {size}, from {source}; {info.engine} will search it."]
    if lacking := [form for form in forms if form not in spellings]:
        lines.append(f"Left out {len(lacking)} words that cannot be spelled: {some_of(lacking)}.")
    if words:
        unit = "tokens" if of_tokens else "words"
        lines.append(
            f"On dev, the perplexity is {info.perplexity:.1f}; it lacks {unknown_share:.2%} of the {unit}."
        )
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


def _obstacle(config: GraphConfig, lang: Lang) -> str | None:
    """Returns why no graph can be built, or None if one can. An engine that was asked for must be there."""
    has_k2, has_flashlight = installed.k2_is_installed(), installed.flashlight_is_installed()
    if not config.enabled:
        return "graph.enabled is false."
    if config.engine == "k2" and not has_k2:
        raise InputError(f"graph.engine=k2 needs k2; to add it, run: {installed.k2_fix_command()}")
    if config.engine == "flashlight" and not has_flashlight:
        raise InputError(f"graph.engine=flashlight needs {installed.FLASHLIGHT}.")
    if has_flashlight and config.engine != "k2":
        return None
    if not has_k2:
        return f"a language model needs k2, or {installed.FLASHLIGHT}."
    if (arcs := len(lang.tokens) ** 2) > config.max_arcs:
        return f"CTC's topology for {len(lang.tokens)} tokens has {arcs:,} arcs; raise graph.max_arcs."
    return None


def _transcripts(path: Path, lang: Lang) -> list[str]:
    return sorted(lang.normalise(text) for _, text, _ in table_entries(path))


def _added_text(config: GraphConfig, lang: Lang) -> Iterator[str]:
    for path in map(user_path, config.text):
        sentences = filter(None, (lang.normalise(line) for _, line in read_lines(path)))
        if (first := next(sentences, None)) is None:
            raise InputError(f"{path} has no words; graph.text takes files with a sentence a line.")
        yield first
        yield from sentences


def _describe(mixture: Mixture, config: GraphConfig, data: Path, of_tokens: bool) -> str:
    unit = "tokens" if of_tokens else "words"
    source = f"a {config.order}-gram model of the {unit} in {data / 'text'}"
    if config.text:
        source += (
            f", at a weight of {mixture.weight:g}, and the {mixture.text_words} in {some_of(config.text)}"
        )
    return source


def _model_for_k2(
    config: GraphConfig,
    folder: Path,
    vocabulary: _Vocabulary,
    spellings: Mapping[str, Sequence[Spelling]],
    tokens: int,
    unknown_share: float | None,
) -> Ngrams | None:
    """Returns the whole model if k2 is to search it, and None if flashlight is."""
    must = config.engine == "k2" or not installed.flashlight_is_installed()
    suits = vocabulary.ngrams <= _K2_NGRAMS and (unknown_share or 0) <= _CLOSED_VOCABULARY
    if not (must or (config.engine == "auto" and installed.k2_is_installed() and suits)):
        return None
    if vocabulary.ngrams > _MOST_K2_NGRAMS:
        raise InputError(
            f"k2's graph takes at most {_MOST_K2_NGRAMS:,} n-grams; prune the model, or use flashlight."
        )
    known = {word: form for word, form in vocabulary.forms.items() if form in spellings}
    model = collect(read_arpa(folder / ARPA_FILE), known.get)
    return model if must or arcs_of_model(model, spellings, tokens) <= config.max_arcs else None


def _compile(
    model: Ngrams,
    config: GraphConfig,
    spellings: Mapping[str, Sequence[Spelling]],
    lang: Lang,
    of_tokens: bool,
    folder: Path,
) -> tuple[int, str]:
    """Writes k2's graph. Returns its number of arcs, and what the model lost, as the end of a sentence."""
    from ballast.decode.graph.compile import compile_graph  # only this needs torch

    histories = len(model.scores)
    lost = model.prune(arcs_of_history(spellings), config.max_arcs)
    graph = compile_graph(model, spellings, len(lang.tokens), None if of_tokens else lang.space, of_tokens)
    graph.save(folder)
    loss = f", without {lost} of its {histories} histories, to fit graph.max_arcs" if lost else ""
    return len(graph.arcs), loss
