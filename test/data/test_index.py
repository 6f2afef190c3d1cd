import numpy as np
import pytest

from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.data.features import index, index_file
from ballast.data.features.feature_set import read_feature_set
from ballast.errors import InputError
from ballast.storage.files import digest_of
from ballast.text.lang import Lang


def read(recipe):
    lang = recipe.data / "lang"
    return index_file.read_index(recipe.data / "train_clean", lang, Lang.load(lang).encode)


def assert_matches_the_tables(data, recipe):
    examples, lang = (
        read_feature_set(recipe.data / "train_clean", 4).examples,
        Lang.load(recipe.data / "lang"),
    )
    rows = [(e.id, e.frames, lang.encode(e.text)) for e in examples]
    assert [(data.id(row), data.frames[row], data.target(row)) for row in range(len(data))] == rows
    assert [(data.original(row), data.example(row).location) for row in range(len(data))] == [
        (example.original, example.location) for example in examples
    ]
    assert data.digest() == digest_of(rows)


def test_a_copied_folder_is_read_without_its_tables(recipe, monkeypatch):
    monkeypatch.setattr(index_file, "read_feature_set", None)
    assert_matches_the_tables(read(recipe), recipe)


@pytest.mark.parametrize("change", ["missing", "cut short", "text", "tokens"])
def test_an_index_that_is_of_no_use_gives_way_to_the_tables(recipe, change):
    folder, tokens = recipe.data / "train_clean", recipe.data / "lang/tokens.txt"
    if change == "missing":
        (folder / index_file.INDEX_FILE).unlink()
    elif change == "cut short":
        (folder / index_file.INDEX_FILE).write_bytes((folder / index_file.INDEX_FILE).read_bytes()[:-9])
    elif change == "text":
        write_table(folder / "text", dict.fromkeys(list(read_transcripts(folder / "text"))[3:], "LOW"))
    else:
        tokens.write_text(tokens.read_text().replace("LOW", "*").replace("MID", "LOW").replace("*", "MID"))
    assert_matches_the_tables(read(recipe), recipe)


def test_a_lost_archive_is_named(recipe):
    recipe.run_stages_2_to_4()
    next((recipe.data / "fbank/train").glob("*.ark")).unlink()
    with pytest.raises(InputError, match="which is gone"):
        read(recipe)


def test_a_subset_of_a_subset_keeps_its_rows(recipe):
    data = read(recipe)
    part = data.subset(np.arange(1, len(data), 2)).subset(np.array([4]))
    assert (part.example(0), part.target(0)) == (data.example(9), data.target(9))
    assert part.digest() != data.digest()


def test_ragged_rows_come_back_whatever_their_size():
    rows = [[n * 7] * (n % 4) for n in range(25_000)]
    assert list(index.Ragged.of(rows)) == rows


def test_ragged_rows_are_joined_and_reordered():
    rows = [[n * 7] * (n % 4) for n in range(25_000)]
    joined = index.Ragged.joined(map(index.Ragged.of, [rows[:9], [], rows[9:]]))  # each of its own type
    order = np.random.default_rng(0).permutation(len(rows))
    assert list(joined.take(order)) == [rows[row] for row in order]
