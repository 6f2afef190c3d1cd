"""Guesses how to pronounce words that a lexicon lacks, from the words that it has.

It is a joint-sequence model (Bisani and Ney, 2008): each letter is paired with none, one or two phones, and
an n-gram model of those pairs gives the likeliest reading of a new word. So it serves any alphabet.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ballast.text.lexicon import Lexicon
from ballast.text.lm.kneser_ney import Mixture

Phones = tuple[str, ...]
_ORDER, _BEAM, _READINGS = 6, 6, 12  # the last is how many of a letter's commonest readings are tried
_ROUNDS, _SAMPLE = 3, 30_000  # of expectation-maximisation, and the words that it looks at
_LONGEST = 50  # letters
_CHUNK = 5000  # words


class Pronouncer:
    """A model of how the words of `lexicon` are read."""

    def __init__(self, lexicon: Lexicon) -> None:
        aligned = list(_align([(word, phones) for word, known in lexicon.items() for phones in known]))
        pairs = Counter(pair for word in aligned for pair in word)
        names = {pair: str(number) for number, pair in enumerate(pairs)}
        self._model = Mixture(([names[pair] for pair in word] for word in aligned), (), (), _ORDER)
        ids = {name: number for number, name in enumerate(self._model.words)}
        self._phones = {ids[names[pair]]: pair[1] for pair in pairs}
        readings = defaultdict(list)
        for pair, _ in pairs.most_common():
            readings[pair[0]].append(ids[names[pair]])
        # 0 fills the rows of letters with fewer readings.
        self._readings = {letter: (row + [0] * _READINGS)[:_READINGS] for letter, row in readings.items()}

    def __call__(self, words: Iterable[str]) -> dict[str, Phones]:
        """Returns a pronunciation for each word, except those with a letter that the lexicon never has."""
        by_length, found = defaultdict(list), {}
        for word in words:
            # A letter with an unknown accent is read as the plain one.
            letters = [c if c in self._readings else unicodedata.normalize("NFD", c)[0] for c in word]
            if 0 < len(word) <= _LONGEST and self._readings.keys() >= set(letters):
                by_length[len(word)].append((word, [self._readings[letter] for letter in letters]))
        for group in by_length.values():
            for start in range(0, len(group), _CHUNK):
                chunk, readings = zip(*group[start : start + _CHUNK], strict=True)
                for word, path in zip(chunk, self._search(np.array(readings)).tolist(), strict=True):
                    if phones := tuple(phone for pair in path for phone in self._phones[pair]):
                        found[word] = phones
        return found

    def _search(self, readings: np.ndarray) -> np.ndarray:
        """Returns the likeliest pairs (N, L) of N words, given each letter's readings (N, L, R)."""
        count, word = len(readings), np.arange(len(readings))[:, None]
        contexts = self._model.start((count, 1))  # (N, beam, levels)
        scores, paths = np.zeros((count, 1)), np.zeros((count, 1, 0), int)
        for choices in readings.transpose(1, 0, 2):
            pairs, before = np.tile(choices, scores.shape[1]), np.arange(scores.shape[1]).repeat(_READINGS)
            probabilities, contexts = self._model.advance(contexts[:, before], pairs)
            scores = np.where(pairs > 0, scores[:, before] + np.log(probabilities), -np.inf)
            best = np.argsort(-scores, kind="stable")[:, :_BEAM]
            paths = np.concatenate([paths[word, before[best]], pairs[word, best, None]], axis=2)
            scores, contexts = scores[word, best], contexts[word, best]
        return paths[word[:, 0], (scores + np.log(self._model.end(contexts))).argmax(axis=1)]


def _align(entries: Sequence[tuple[str, Phones]]) -> Iterator[list[tuple[str, Phones]]]:
    """Yields each word as pairs of a letter and its phones, unless it has over two phones a letter."""
    letters = {letter: n for n, letter in enumerate(sorted({c for word, _ in entries for c in word}))}
    phones = {phone: n for n, phone in enumerate(sorted({p for _, units in entries for p in units}), start=1)}
    groups = defaultdict(list)
    for word, units in entries:
        if len(units) <= 2 * len(word) <= 2 * _LONGEST:
            groups[len(word), len(units)].append((word, units))
    # For words of one shape, (N, L, P + 1, 3): the pair that letter l makes with the k phones that end at p.
    codes, size = [], len(phones) + 1
    for group in groups.values():
        spelled = np.array([[letters[letter] for letter in word] for word, _ in group])
        said = np.array([[0, 0, *(phones[phone] for phone in units)] for _, units in group])
        sounds = np.stack([0 * said[:, 1:], said[:, 1:], said[:, :-1] * size + said[:, 1:]], axis=2)
        codes.append(spelled[:, :, None, None] * size**2 + sounds[:, None])
    if not codes:
        return
    known = np.unique(np.concatenate([np.unique(code) for code in codes]))
    codes = [np.searchsorted(known, code).astype(np.int32) for code in codes]
    sounds = known % size**2
    weights: np.ndarray = np.where(
        (sounds > 0) & (sounds < size), 1.0, 0.1
    )  # at first, one phone a letter is likeliest
    samples = [code[:: 1 + len(entries) // _SAMPLE] for code in codes]
    for _ in range(_ROUNDS):
        counts = sum(np.bincount(c.ravel(), _posteriors(weights[c]).ravel(), len(known)) for c in samples)
        weights = np.asarray(counts + 1e-6) / np.sum(counts)
    for group, code in zip(groups.values(), codes, strict=True):
        for (word, units), ends in zip(group, _best_ends(weights[code]).tolist(), strict=True):
            yield [(letter, units[a:b]) for letter, a, b in zip(word, [0, *ends], ends, strict=False)]


def _arrivals(before: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the weight (N, P + 1, 3) of reaching each phone by a letter that takes 0, 1 or 2 of them."""
    padded = np.pad(before, [(0, 0), (2, 0)])
    return np.stack([padded[:, 2:], padded[:, 1:-1], padded[:, :-2]], axis=2) * weights


def _posteriors(weights: np.ndarray) -> np.ndarray:
    """Returns how likely each pair of `weights` (N, L, P + 1, 3) is to be used, by forward-backward."""
    count, length, places, _ = weights.shape
    forward, backward = (np.tile(np.eye(places)[end], (count, 1)) for end in (0, -1))
    used = np.empty_like(weights)
    for letter in range(length):
        used[:, letter] = _arrivals(forward, weights[:, letter])
        forward = used[:, letter].sum(axis=2)
    for letter in reversed(range(length)):
        used[:, letter] *= backward[:, :, None]
        onward = np.pad(weights[:, letter] * backward[:, :, None], [(0, 0), (0, 2), (0, 0)])
        backward = onward[:, :-2, 0] + onward[:, 1:-1, 1] + onward[:, 2:, 2]
    return used / np.maximum(forward[:, -1], 1e-300)[:, None, None, None]


def _best_ends(weights: np.ndarray) -> np.ndarray:
    """Returns how many phones (N, L) have been said after each letter, on the likeliest alignment."""
    count, length, places, _ = weights.shape
    best, taken = np.tile(np.eye(places)[0], (count, 1)), []
    for letter in range(length):
        arrivals = _arrivals(best, weights[:, letter])
        best = arrivals.max(axis=2)
        taken.append(arrivals.argmax(axis=2))
    ends = [np.full(count, places - 1)]
    for choice in taken[:0:-1]:
        ends.append(ends[-1] - choice[np.arange(count), ends[-1]])
    return np.stack(ends[::-1], axis=1)
