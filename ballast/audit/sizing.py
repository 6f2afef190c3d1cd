"""How many parts stage 4 makes of a corpus, and so how many jobs it can use."""

import math
from pathlib import Path

# A part of this many examples, or of this much text, takes up to about 1 GB.
MOST_EXAMPLES, _MOST_TEXT_BYTES = 150_000, 30_000_000
FEWEST_EXAMPLES = 20_000  # a smaller part is done sooner than a job starts
_MOST_PARTS = 500  # each is an open file while the tables are split and joined


def count_parts(source: Path, jobs: int) -> int:
    """Returns as many parts as memory calls for, rounded up to keep `jobs` jobs equally busy."""
    text = source / "text"
    if not text.is_file():
        return 1  # whose reader says what is wrong
    with text.open("rb") as lines:
        examples = sum(1 for _ in lines)
    needed = max(1, examples / MOST_EXAMPLES, text.stat().st_size / _MOST_TEXT_BYTES)
    jobs = max(1, min(jobs, examples // FEWEST_EXAMPLES))
    return min(_MOST_PARTS, jobs * math.ceil(needed / jobs))
