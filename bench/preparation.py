#!/usr/bin/env python3
"""Times a recipe's stages 1 to 4 against lhotse's manifests and features for the same audio, in turns.

usage: bench/preparation.py [--nj N] [--rounds N] CONFIG_YAML RUN_SH [its options]

Both make the training set at every speed, and store uncompressed features. Only Ballast also learns tokens,
audits, and sums up statistics.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path

from race import processor, spread

from ballast.config.files import load_config
from ballast.config.schema import FeatureConfig
from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.utterances import Utterance


def prepare_with_lhotse(
    sets: dict[str, list[Utterance]], config: FeatureConfig, out: Path, jobs: int
) -> None:
    import lhotse

    fbank = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=config.sample_rate, num_filters=config.num_bins))
    for name, utterances in sets.items():
        recordings = lhotse.RecordingSet.from_recordings(
            lhotse.Recording.from_file(utterance.audio, utterance.id) for utterance in utterances
        )
        supervisions = lhotse.SupervisionSet.from_segments(
            lhotse.SupervisionSegment(u.id, u.id, 0, recording.duration, text=u.text, speaker=u.speaker)
            for u, recording in zip(utterances, recordings, strict=True)
        )
        lhotse.validate_recordings_and_supervisions(recordings, supervisions)
        recordings.to_file(out / f"recordings_{name}.jsonl.gz")
        supervisions.to_file(out / f"supervisions_{name}.jsonl.gz")
        cuts = plain = lhotse.CutSet.from_manifests(recordings, supervisions)
        for speed in set(config.speeds) - {1.0} if name == "train" else ():
            cuts = cuts + plain.perturb_speed(speed)
        cuts = cuts.compute_and_store_features(
            fbank, out / name, num_jobs=jobs, storage_type=lhotse.NumpyFilesWriter, progress_bar=False
        )
        cuts.to_file(out / f"cuts_{name}.jsonl.gz")


def time_round(args: argparse.Namespace, scratch: Path) -> tuple[float, float]:
    """Returns the seconds that Ballast and lhotse take to prepare the data, each from a new process."""
    options = [f"--work-dir={scratch}", f"--config-yaml={args.config_yaml}", f"--nj={args.nj}"]
    start = time.perf_counter()
    subprocess.run(
        [*args.run_sh, *options, "--stage=1", "--stop-stage=4"], check=True, stdout=subprocess.DEVNULL
    )
    ours = time.perf_counter() - start

    folders = [scratch / "data/train", scratch / "data/dev", *scratch.glob("data/test*")]
    sets = {folder.name: read_data_dir(folder).utterances for folder in folders}
    work = (sets, load_config(args.config_yaml).features, scratch, args.nj)
    process = multiprocessing.get_context("spawn").Process(target=prepare_with_lhotse, args=work)
    start = time.perf_counter()
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit("lhotse's preparation failed")
    return ours, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nj", type=int, default=1, help="jobs, and cores, for each")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("config_yaml", type=Path)
    parser.add_argument("run_sh", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-args.nj :])
    times = []
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            times.append(time_round(args, Path(scratch)))
    print(f"{processor()}, cores: {args.nj}")
    for name, seconds in zip(("Ballast", "lhotse"), zip(*times, strict=True), strict=True):
        print(f"{name}: {spread(seconds, '.1f')} s")
    print(f"Stages 1 to 4 against lhotse: {spread([theirs / ours for ours, theirs in times], '.2f')}")


if __name__ == "__main__":
    main()
