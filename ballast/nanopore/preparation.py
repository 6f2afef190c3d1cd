"""Stage 1 for reads: splits them into sets, and writes each as a data directory of scaled chunks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ballast.data.corpus.checksums import checksums_file
from ballast.data.corpus.directory import write_utterances
from ballast.data.corpus.findings import FINDINGS_FILE, Finding, count_reasons, write_findings
from ballast.data.corpus.matrices import write_archive
from ballast.data.corpus.tables import write_table
from ballast.data.corpus.utterances import Utterance
from ballast.errors import InputError, some_of, warn
from ballast.nanopore.chunks import Chunk, cut_chunks, find_dwell_outliers
from ballast.nanopore.mapped_signal import list_read_files, open_reads
from ballast.nanopore.read_list import READS_FILE, SIMULATED_FILE, load_reads
from ballast.nanopore.reads import SAMPLES_PER_ROW, DamagedRead
from ballast.storage.files import INFO_FILE, check_apart, digest_of, replace_folder, write_info, write_lines

_LARGEST_HELD_OUT = 200  # reads; the dev set is checked after every epoch
_DRAFT_ARCHIVE = "signal.ark"


def prepare_reads(sources: Mapping[str, Path | Sequence[Path]], data: Path, chunk_samples: int) -> None:
    """Cuts reads into chunks, and writes the data directories train, dev and test under `data`.

    `sources` names the reads for train, and optionally for dev and test. A set that it lacks is held out of
    train, as whole reads.
    """
    if chunk_samples < 1 or chunk_samples % SAMPLES_PER_ROW:
        raise InputError(f"--chunk-samples is {chunk_samples}; give a multiple of {SAMPLES_PER_ROW}.")
    listing = _Listing()
    for name in ("test", "dev", "train"):  # so that a read in two sets is not trained on
        given = sources.get(name, ())
        for source in [given] if isinstance(given, Path) else given:
            for written in ("train", "dev", "test", "train_sp", "train_clean", "dev_clean"):
                check_apart(source, data / written)
            listing.add(name, source)
    listing.hold_out([name for name in ("test", "dev") if name not in sources])
    usual: list[Chunk] = []
    for name in ("train", "dev", "test"):
        files, findings = listing.sets[name], listing.findings.get(name, [])
        with replace_folder(data / name) as draft:
            chunks, offsets = _store_chunks(files, draft / _DRAFT_ARCHIVE, chunk_samples, findings)
            if not chunks:
                why = f" ({findings[0].utt}: {findings[0].detail})" if findings else ""
                raise InputError(f"no read for {data / name} can be used{why}; give other reads.")
            if bad_reads := [finding.utt for finding in findings]:
                warn(
                    f"left out {count_reasons(findings, 'dropped')} ({some_of(bad_reads)}); "
                    f"see {data / name / FINDINGS_FILE}."
                )
            usual = usual or chunks
            outliers = [] if name == "test" else list(find_dwell_outliers(chunks, usual))
            dropped = {finding.utt for finding in outliers}
            _list_chunks([chunk for chunk in chunks if chunk.id not in dropped], offsets, draft, data / name)
            write_findings(draft / FINDINGS_FILE, findings + outliers)
            write_table(draft / READS_FILE, files)
            if is_simulated := not listing.simulated.isdisjoint(files.values()):
                write_lines(draft / SIMULATED_FILE, ["Results on these reads say nothing about real ones."])
            write_info(draft / INFO_FILE, "data", listing_findings=True)
        reads = f"{len({chunk.read for chunk in chunks})} {'simulated ' if is_simulated else ''}reads"
        held_out = ", held out of the training data" if name not in sources else ""
        share = f"{len(outliers) / len(chunks):.2%} ({count_reasons(outliers, 'dropped') or 'none'})"
        audit = f"; dropped for their dwells: {share}" if name != "test" else ""
        print(f"{data / name}: {len(chunks)} chunks of {reads}{held_out}{audit}.", flush=True)


class _Listing:
    """Which reads each set has, and in which files."""

    def __init__(self) -> None:
        self.sets: dict[str, dict[str, Path]] = {}
        self.findings: dict[str, list[Finding]] = {}
        self.simulated: set[Path] = set()

    def add(self, name: str, source: Path) -> None:
        files, findings = self.sets.setdefault(name, {}), self.findings.setdefault(name, [])
        for path in (path.absolute() for path in list_read_files(source)):
            with open_reads(path) as file:
                counts = Counter(file.ids)
                if file.simulated:
                    self.simulated.add(path)
                if file.has_modified_bases:
                    warn(f"{path} has modified bases; they count as their canonical ones.")
            for read, count in counts.items():
                other = next((known[read] for known in self.sets.values() if read in known), None)
                if read.split() != [read]:
                    findings.append(
                        Finding(read, "damaged_read", "dropped", f"{path}: its id is not one word")
                    )
                elif other or count > 1:
                    findings.append(
                        Finding(read, "duplicate_id", "dropped", f"is in {other or path} already")
                    )
                else:
                    files[read] = path

    def hold_out(self, names: list[str]) -> None:
        """Moves a tenth of the training reads, up to a limit, to each named set, by a hash of their ids."""
        train = self.sets["train"]
        if names and len(train) <= len(names):
            raise InputError(
                f"{len(train)} reads are too few to hold out {' and '.join(names)} sets; "
                f"give at least {len(names) + 1}."
            )
        count = min(max(1, len(train) // 10), _LARGEST_HELD_OUT)
        order = sorted(train, key=lambda read: digest_of([read]))
        for name in names:
            self.sets[name] = {read: train.pop(read) for read in order[:count]}
            del order[:count]


def _store_chunks(
    files: Mapping[str, Path], archive: Path, samples: int, findings: list[Finding]
) -> tuple[list[Chunk], dict[str, int]]:
    """Cuts reads into chunks, writes them to `archive`, and returns the chunks and their offsets in it.

    Reads that make no chunk are added to `findings`.
    """
    chunks, offsets = [], {}
    with write_archive(archive) as writer:
        for name, read in load_reads(files):
            if isinstance(read, DamagedRead):
                findings.append(Finding(name, "damaged_read", "dropped", f"{files[name]}: {read}"))
                continue
            if (mapped := len(read.mapped_signal)) < SAMPLES_PER_ROW:
                findings.append(Finding(name, "too_short", "dropped", f"only {mapped} samples are mapped"))
            for chunk, rows in cut_chunks(read, samples):
                chunks.append(chunk)
                offsets[chunk.id] = writer.add(chunk.id, rows)
    return chunks, offsets


def _list_chunks(chunks: list[Chunk], offsets: Mapping[str, int], draft: Path, folder: Path) -> None:
    """Writes the Kaldi tables of the chunks, with each base as a word and each read as a speaker."""
    if not chunks:
        raise InputError(
            f"all chunks of {folder} have other dwells than the training reads; give reads like those."
        )
    # The name changes with the contents, so a stale feats.scp cannot point into the wrong matrix.
    name = f"signal.{digest_of(offsets.items())[:12]}.ark"
    (draft / _DRAFT_ARCHIVE).rename(draft / name)
    checksums_file(draft / _DRAFT_ARCHIVE).rename(checksums_file(draft / name))
    archive = folder.absolute() / name
    write_utterances(
        draft,
        (
            Utterance(c.id, None, " ".join(c.bases), c.read, features=f"{archive}:{offsets[c.id]}")
            for c in chunks
        ),
    )
