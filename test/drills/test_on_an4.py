"""The drills that need real speech to fail: on AN4, with the settings of docs/failures.md."""

import re

import pytest

from support import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
QUICK = ["--config-yaml", ROOT / "egs/an4/conf/quick.yaml"]


@pytest.fixture(scope="session")
def an4(corpora, shared):
    stages = [ROOT / "egs/an4/run.sh", *QUICK, "--corpus", corpora / "an4", "--stop-stage", 4]
    return shared("an4", lambda recipe: run(*stages, "--work-dir", recipe.root))


@pytest.mark.parametrize(
    ("name", "response"),
    [("late-blowup", "rollback"), ("creeping-gradients", "rollback"), ("poisoned-average", "exclude_worker")],
)
def test_the_unguarded_run_is_ruined_and_the_guarded_one_recovers(an4, name, response):
    options = ["--work-dir", an4.root, *QUICK, "--set", "criterion.backend=torch"]
    output = run("ballast", "drill", name, *options).stdout
    print(output)
    clean, unguarded, guarded, result = re.split(r" {3,}", re.search(rf"^{name} .*", output, re.M)[0])[1:]
    clean, guarded = (float(cell.partition("%")[0]) for cell in (clean, guarded))
    assert result == "passed"
    assert clean < 20 and guarded <= 1.25 * clean + 1
    assert unguarded.startswith("died") or float(unguarded.partition("%")[0]) >= 2 * clean
    assert an4.events(response, f"drills/{name}/on") and not an4.events(response, f"drills/{name}/clean")
