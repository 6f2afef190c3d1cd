import re
import shutil

import pytest

from ballast.data.corpus.tables import write_table
from ballast.errors import InputError
from ballast.text.score_details import paired_bootstrap
from ballast.text.scoring import ErrorCounts
from support import ballast, decode


def test_pairing_finds_a_change_that_the_spread_between_utterances_hides():
    base = {str(n): ErrorCounts(20, substitutions=n % 20) for n in range(100)}
    other = {utt: ErrorCounts(20, int(int(utt) < 10), 0, each.errors) for utt, each in base.items()}
    change, low, high, p = paired_bootstrap(base, other)
    assert (change, low, high) == pytest.approx((0.5, 0.2, 0.8), abs=0.06)
    assert p < 0.001
    assert paired_bootstrap(base, base) == (0, 0, 0, 1)


def test_settings_rates_and_verdicts(trained, tmp_path, capsys, monkeypatch):
    recipe = trained.copy_to(tmp_path / "work")
    decode(recipe, recipe, "dev")
    monkeypatch.chdir(recipe.exp.parent)
    said = {f"u{number}": "A B" for number in range(50)}
    for name, wrong, reference in [
        ("one", 1, said),
        ("many", 20, said),
        ("other", 0, said | {"u0": "C"}),
        ("ctc", 0, said),
    ]:
        if name != "ctc":
            shutil.copytree("ctc", name)
        folder = recipe.exp.parent / name / "decode_dev_greedy"
        write_table(folder / "ref", reference)
        write_table(folder / "hyp", said | dict.fromkeys(list(said)[:wrong], "A"))
    config = recipe.exp.parent / "many/config.yaml"
    config.write_text(config.read_text().replace("lr: 0.01", "lr: 0.5"))
    capsys.readouterr()
    ballast("compare", "ctc", "one", "many", "other")
    lines = [re.sub(" +", " ", line).strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[:3] == ["Setting ctc one many other", "optim.lr 0.01 0.01 0.5 0.01", ""]
    assert lines[4] == "dev greedy ctc 0.00"
    assert lines[5].startswith("one 1.00 +1.00 +0.00 to +3.00 may be chance")
    assert re.fullmatch(r"many 20.00 \+20.00 .* worse \(p < 0.001\)", lines[6])
    assert "not comparable" in lines[7]
    with pytest.raises(InputError, match="name experiments"):
        ballast("compare", "ctc", "ctc/final")


def test_the_report_names_its_corpus_and_shows_no_error_of_a_test_set(trained, tmp_path):
    recipe = trained.copy_to(tmp_path / "tones")
    for name in ("dev", "test"):
        hyp = decode(recipe, recipe, name) / "hyp"
        hyp.write_text(hyp.read_text().replace("\n", " OOPS\n"))
    ballast("report", recipe.exp)
    page = (recipe.exp / "report.html").read_text()
    assert "<title>tones: ctc</title>" in page
    assert "dev0-00" in page
    assert "test0-00" not in page
