import pytest

from support import ROOT, refusal, run

SCRIPT = f"""
set -euo pipefail
help_message="the help" num_jobs=1 name= fast=false items=()
. "{ROOT}/utils/parse_options.sh"
printf '%s\\n' "$num_jobs" "$name" "$fast" "${{items[*]-}}" "$@"
"""
PARSE = ["bash", "-c", SCRIPT, "script.sh"]


def test_options_set_variables_and_values_stay_text(tmp_path):
    tricky = 'a "b" $(touch made) `touch made`; *'
    args = [
        "--num-jobs=4",
        "--name",
        tricky,
        "--fast",
        "true",
        "--items",
        "x=1",
        "--items",
        tricky,
        "one two",
        "--x",
    ]
    lines = run(*PARSE, *args, cwd=tmp_path).stdout.splitlines()
    assert lines == ["4", tricky, "true", f"x=1 {tricky}", "one two", "--x"]
    assert not (tmp_path / "made").exists()


def test_a_value_that_is_replaced_gets_a_warning():
    result = run(*PARSE, "--num-jobs", 2, "--name", "x", "--name", "x", "--num_jobs=3")
    assert result.stdout.splitlines()[0] == "3"
    assert result.stderr == "script.sh: warning: --num_jobs is given twice; '3' counts, and '2' does not.\n"


def test_help_is_printed():
    assert run(*PARSE, "--name", "x", "--help").stdout == "the help\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--num-job", "2"], "script.sh: unknown option --num-job; did you mean --num-jobs?"),
        (["--PATH", "/"], "script.sh: unknown option --PATH; --help lists the options."),
        (["--name"], "script.sh: --name needs a value, as in '--name VALUE'."),
        (["--fast", "yes"], "script.sh: --fast takes true or false, not 'yes'."),
    ],
)
def test_a_mistake_gets_one_sentence(args, message):
    assert refusal(*PARSE, *args) == message


def test_best_wer_compares_numbers():
    lines = [
        "a:%WER 11.64 [ 90 / 773 ] x",
        "noise",
        "b:%WER 9.50 [ 73 / 773 ] y",
        "c:%WER 100.00 [ 1 / 1 ] z",
    ]
    assert run(ROOT / "utils/best_wer.sh", input="\n".join(lines)).stdout == lines[2] + "\n"
    assert "no line has a %WER" in refusal(ROOT / "utils/best_wer.sh", input="noise\n")
