import re
import shutil

import pytest

from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.errors import GaveUp, InputError
from support import ballast, decode, faulty, spoil_features


def report(recipe):
    ballast("report", recipe.exp)
    return (recipe.exp / "report.html").read_text()


def test_a_finished_run_shows_results_guards_losses_and_settings_as_text(recipe):
    spoilt = spoil_features(recipe, every=48)
    recipe.train("train.epochs=12")
    texts = read_transcripts(recipe.data / "dev/text")
    write_table(recipe.data / "dev/text", texts | {"dev0-00": "<script x> & </table y>"})
    decode(recipe, recipe, "dev")
    page = report(recipe)
    assert f"<b>{(recipe.exp / 'RESULTS').read_text().split()[1]}</b>" in page
    assert page.count("<svg") == page.count('<path class="switch"') == 4
    assert page.count('<path class="guard"') == 4 * len({event["step"] for event in recipe.events("skip")})
    assert f"{min(spoilt)}: failed in training twice" in page
    assert "The audit kept 48 training utterances" in page
    assert "<del>&lt;script</del>" in page
    assert "epochs: 12" in page
    assert ", torch " in page
    assert not re.search(r"<script|src=|href=", page)


def test_a_failed_run_shows_its_diagnosis_even_without_its_data(recipe):
    with pytest.raises(GaveUp):
        recipe.train(faulty("activation", first=3) + " guards.enabled=false")
    shutil.rmtree(recipe.data)
    page = report(recipe)
    assert re.search('class="stop">gave up.*set guards.enabled=true', page)
    assert "Nothing has been decoded yet" in page
    assert "no longer where it was" in page


def test_a_run_under_way_shows_its_progress(recipe):
    recipe.warm_start()
    with (recipe.exp / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "lo')
    assert "epoch 1.0 of 4" in report(recipe)


def test_another_folder_is_refused(recipe):
    with pytest.raises(InputError, match="holds no training"):
        ballast("report", recipe.data)
