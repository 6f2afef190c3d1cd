#!/usr/bin/env python3
"""Mozilla Common Voice, in any language.

A small language may have no dev or test rows. Those sets are then held out of the training data.
"""

from pathlib import Path

from ballast.corpus import Corpus, InputError, read_source, read_text, run_preparer


def explain_download(_corpus: Path) -> None:
    """Raises `InputError` to say where to get Common Voice, which cannot be downloaded automatically."""
    raise InputError(
        "Common Voice is given out only after you accept its terms; get your language from "
        "Mozilla Data Collective (datacollective.mozillafoundation.org), and pass the folder with train.tsv "
        "as --corpus DIR."
    )


def read_corpus(corpus: Path) -> dict[str, Corpus]:
    """Reads train.tsv, and dev.tsv and test.tsv if they have rows; or else validated.tsv alone."""
    tables = {name: corpus / f"{name}.tsv" for name in ("train", "dev", "test")}
    if not has_rows(tables["train"]) and (corpus / "validated.tsv").is_file():
        return {"train": read_source(corpus / "validated.tsv")}  # which includes any dev and test rows
    if not tables["train"].is_file():
        inside = sorted(corpus.glob("*/train.tsv")) or sorted(corpus.glob("*/validated.tsv"))
        example = f", such as {inside[0].parent}" if inside else ""
        raise InputError(f"{corpus} has no train.tsv; --corpus should name one language's folder{example}.")
    return {name: read_source(table) for name, table in tables.items() if name == "train" or has_rows(table)}


def has_rows(table: Path) -> bool:
    return table.is_file() and "\n" in read_text(table).strip()


if __name__ == "__main__":
    run_preparer(explain_download, read_corpus)
