import shutil

import pytest

from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.splitting import find_overlaps, hold_out
from ballast.data.corpus.utterances import Utterance


@pytest.mark.parametrize(
    ("sizes", "how"),
    [
        ([10] * 20, "by speaker"),
        ([150] + [5] * 10, "by speaker"),
        ([70, 70, 60], "by utterance, as speakers are too few"),
        ([195] + [1] * 5, "by utterance, as speakers are too few"),
        ([1] * 200, "by utterance, as speakers are not known"),
    ],
)
def test_about_a_tenth_is_held_out(sizes, how):
    utterances = [
        Utterance(f"s{s}-{n}", None, "", f"s{s}") for s, size in enumerate(sizes) for n in range(size)
    ]
    (rest, held_out), chosen_how = hold_out(utterances)
    assert chosen_how == how
    assert 10 <= len(held_out) <= 40
    assert sorted(u.id for u in rest + held_out) == sorted(u.id for u in utterances)
    assert bool({u.speaker for u in rest} & {u.speaker for u in held_out}) == how.endswith("too few")
    assert set(hold_out(utterances[::-1])[0][1]) == set(held_out)


def test_shared_audio_is_found_under_another_name(recipe):
    folders = [recipe.data / name for name in ("train", "dev", "test")]
    assert list(find_overlaps(folders)) == []
    original = read_data_dir(folders[0]).utterances[0]
    copy = shutil.copy(original.audio, recipe.root / "copy.wav")
    write_data_dir(folders[2], [Utterance("copy", copy, "LOW", "train1")])
    recipe.make_features("test", jobs=1)
    audio, speakers = find_overlaps(folders)
    assert f"share audio ({original.id} = copy)" in audio
    assert "share speakers (train1)" in speakers
