"""Stage 7: chooses the words, their spellings and the language model, and writes the graph."""

from pathlib import Path

from ballast.config.files import user_path
from ballast.config.schema import GraphConfig
from ballast.data.corpus.directory import require_file
from ballast.data.corpus.tables import table_entries
from ballast.decode.graph.compile import compile_graph
from ballast.decode.graph.origin import graph_origin
from ballast.errors import InputError, some_of
from ballast.storage.files import check_apart
from ballast.storage.variants import remove_variant, replace_variant
from ballast.system import installed
from ballast.text.lang import BLANK, UNKNOWN, UNKNOWN_ID, Lang
from ballast.text.lexicon import read_lexicon
from ballast.text.ngrams import END, START, read_arpa, train_arpa
from ballast.text.normalisation import is_unspaced

_ARPA_FILE = "lm.arpa"
_ARCS_PER_TOKEN = 5  # of a spelling, once CTC's blanks and repeats are in


class _Speller:
    """Collects the words that can be spelled, as the language model is read."""

    def __init__(self, config: GraphConfig, lang: Lang, of_tokens: bool) -> None:
        self._lang, self._of_tokens = lang, of_tokens
        self._listed = read_lexicon(user_path(config.lexicon), lang.normalise) if config.lexicon else {}
        units = {unit for variants in self._listed.values() for variant in variants for unit in variant}
        if foreign := sorted(units - lang.labels.keys()):
            raise InputError(
                f"{config.lexicon} has units that are not among the model's tokens ({some_of(foreign)}); "
                "train with tokens.kind=phone and tokens.lexicon, or spell its words in the tokens."
            )
        self.spellings: dict[str, list[tuple[int, ...]]] = {}
        self.left_out: list[str] = []

    def __call__(self, word: str) -> str | None:
        """Notes a word's spellings and returns its normalised form, or None if it is to be left out."""
        lang = self._lang
        form = word if self._of_tokens else lang.normalise(word)
        if len(form.split()) != 1 or form.lower() in (UNKNOWN, BLANK, START, END):
            return None
        variants: list[tuple[int, ...]]
        if self._of_tokens:
            variants = [(lang.labels.get(form, UNKNOWN_ID),)]
        elif listed := self._listed.get(form) or lang.lexicon.get(form):
            variants = [tuple(lang.labels[unit] for unit in variant) for variant in listed]
        else:
            variants = [tuple(lang.encode(form))]
        if not (variants := [variant for variant in variants if variant and UNKNOWN_ID not in variant]):
            self.left_out.append(word)
            return None
        self.spellings[form] = variants
        return form


def make_graph(config: GraphConfig, data: Path, lang_folder: Path, folder: Path) -> str:
    """Builds the decoding graph in `folder`, and returns a line that says what was done.

    Where there can be no graph, that is no error: none is left in `folder`, and stage 8 decodes greedily.
    """
    lang = Lang.load(lang_folder)
    for source in filter(None, (config.arpa, config.lexicon)):
        check_apart(user_path(source), folder)
    origin = graph_origin(folder, config, data, lang)
    if obstacle := _obstacle(config, lang):
        remove_variant(folder, origin.variant)
        return f"No graph, so decoding will be greedy: {obstacle}"
    texts = sorted(lang.normalise(text) for _, text, _ in table_entries(require_file(data, "text")))
    suits_tokens = is_unspaced(texts) and not (config.arpa or config.lexicon or lang.lexicon)
    of_tokens = config.units == "token" or (config.units == "auto" and suits_tokens)
    speller = _Speller(config, lang, of_tokens)
    with replace_variant(folder, origin) as draft:
        arpa, source = user_path(config.arpa) if config.arpa else draft / _ARPA_FILE, config.arpa or ""
        if not source:
            sentences = (" ".join(lang.tokens[i] for i in lang.encode(t)) if of_tokens else t for t in texts)
            train_arpa(sentences, config.order, arpa)
            source = (
                f"a {config.order}-gram model of the {'tokens' if of_tokens else 'words'} in {data / 'text'}"
            )
        model, spellings = read_arpa(arpa, speller), speller.spellings
        if not spellings.keys() & model.scores.get((), {}).keys():
            raise InputError(
                f"no word of {source} can be spelled with the model's tokens ({some_of(speller.left_out)}); "
                "check its case against text.case, or give graph.lexicon."
            )
        # Without epsilon arcs, every history needs its own arc for each token that can start a word.
        starts = len({variant[0] for variants in spellings.values() for variant in variants})
        lengths = {word: _ARCS_PER_TOKEN * sum(map(len, variants)) for word, variants in spellings.items()}
        histories = len(model.scores)
        if lost := model.prune(
            lambda words: 2 * starts + sum(lengths.get(w, 0) for w in words), config.max_arcs
        ):
            source += f", without {lost} of its {histories} histories, to fit graph.max_arcs"
        graph = compile_graph(
            model, spellings, len(lang.tokens), None if of_tokens else lang.space, of_tokens
        )
        graph.save(draft, lang, source)
    lacking = speller.left_out
    notice = f" Left out {len(lacking)} words that cannot be spelled: {some_of(lacking)}." if lacking else ""
    return f"{folder}: {len(spellings)} words and {len(graph.arcs)} arcs, from {source}.{notice}"


def _obstacle(config: GraphConfig, lang: Lang) -> str | None:
    """Returns why no graph can be built, or None if one can."""
    if not config.enabled:
        return "graph.enabled is false."
    if not installed.k2_is_installed():
        return f"language models and n-best lists need k2; to add it, run: {installed.k2_fix_command()}"
    if (arcs := len(lang.tokens) ** 2) > config.max_arcs:
        return f"CTC's topology for {len(lang.tokens)} tokens has {arcs:,} arcs; raise graph.max_arcs."
    return None
