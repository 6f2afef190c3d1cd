"""What docs/architecture.md promises of the code."""

import ast
import re
import shutil
import sys

from ballast.config import parts
from support import CONFIG, ROOT, run

PAGE = ROOT / "docs/architecture.md"
PROGRAM = """
import sys
from pathlib import Path
from support import Recipe, ballast

recipe = Recipe(Path(sys.argv[1]))
recipe.run_stages_2_to_4()
recipe.train()
ballast("step", "methods", *recipe.options(), recipe.data / "graph")
for method in ("greedy", "shout"):
    folders = [recipe.data / "dev", recipe.exp / f"decode_dev_{method}"]
    ballast("step", "decode-start", "--method", method, recipe.exp / "final", *folders)
    ballast("step", "decode-job", recipe.exp, *folders)
    ballast("step", "decode-finish", *folders)
ballast("report", recipe.exp)
"""


def test_a_front_end_a_loss_term_an_optimizer_and_a_decoder_are_one_new_file_each(recipe, tmp_path):
    for source in (ROOT / "ballast", ROOT / "test/added_parts"):
        shutil.copytree(source, tmp_path / "copy/ballast", dirs_exist_ok=True)
    (recipe.root / "conf.yaml").write_text(
        CONFIG.replace("num_bins: 16", "num_bins: 16, kind: bands")
        .replace("class: conv", "class: user_models:TwoHeads")
        .replace("{dim: 32, layers: 1, frontend_channels: 8}", "{}")
        .replace("optim: {lr: 0.01}", "optim: {name: rmsprop, lr: 0.005}\ncriterion: {intermediate: 0.3}")
        .replace("epochs: 4", "epochs: 20")
    )
    env = {"PYTHONPATH": f"{tmp_path / 'copy'}:{ROOT / 'test'}"}
    output = run(sys.executable, "-c", PROGRAM, recipe.root, env=env, cwd=tmp_path).stdout
    assert "greedy shout" in output.splitlines()
    assert recipe.final_weights()["network.early.weight"].abs().max() > 0.1
    shouted, greedy = (line.split() for line in (recipe.exp / "RESULTS").read_text().splitlines())
    assert float(greedy[1]) < 15
    assert int(shouted[3]) >= 9 and shouted[-1].endswith("decode_dev_shout")  # an error in each utterance
    assert "shout" in (recipe.exp / "report.html").read_text()


def test_the_page_names_each_folder_of_parts_and_only_paths_that_exist():
    paths = set(re.findall(r"`(ballast/[\w/.]*)", PAGE.read_text()))
    for package in (parts.FRONT_ENDS, parts.LOSS_TERMS, parts.OPTIMIZERS, parts.DECODERS):
        assert f"ballast/{package.replace('.', '/')}/NAME.py" in paths
    assert [path for path in paths if not (ROOT / path.removesuffix("NAME.py")).exists()] == []


def test_every_module_and_class_says_what_it_is():
    silent = [
        f"{path.relative_to(ROOT)}: {getattr(node, 'name', 'the module')}"
        for path in (ROOT / "ballast").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert silent == []
