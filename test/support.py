"""What several test files need: a corpus that is learned in seconds, and ways to run the real commands."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

import kaldiio
import numpy as np
import soundfile
import torch

from ballast.cli.main import build_parser
from ballast.config.files import load_config
from ballast.config.schema import FeatureConfig
from ballast.data.corpus.directory import write_data_dir
from ballast.data.corpus.utterances import Utterance
from ballast.data.features.feature_set import load_features, read_feature_set
from ballast.data.front_ends.base import front_end_for
from ballast.decode.stage import needs_tuning
from ballast.models.spec import ModelSpec
from ballast.storage.tensors import load_tensors
from ballast.train.inputs import TrainingPaths
from ballast.train.phases import train_in_parallel, warm_start

ROOT = Path(__file__).parents[1]
TONES = {"LOW": 400, "MID": 1000, "HIGH": 2200}
PAUSING = "model.class=user_models:Pausing train.epochs=6"
CONFIG = """
features: {sample_rate: 8000, num_bins: 16}
tokens: {kind: word}
model:
  class: conv
  options: {dim: 32, layers: 1, frontend_channels: 8}
augment: {freq_masks: 1, freq_mask_share: 0.07, time_mask_frames: 3}
optim: {lr: 0.01}
train: {epochs: 4, batch_seconds: 6, log_every: 5, device: cpu}
parallel: {warm_share: 0.25, period: 3}
"""


def hum(words, rate=8000, seed=0):
    random = np.random.default_rng(seed)
    pieces = [np.zeros(rate // 10)]
    for word in words:
        times = np.arange(int(rate * random.uniform(0.15, 0.25))) / rate
        pieces += [0.3 * np.sin(2 * np.pi * TONES[word] * times), np.zeros(rate // 10)]
    samples = np.concatenate(pieces)
    return samples + random.normal(0, 0.003, len(samples))


def encode_media(path, samples, rate, codec, has_video=False, delay=0):
    """Writes mono samples with FFmpeg's libraries, to start `delay` seconds after the picture."""
    import av

    with av.open(path, "w") as container:
        sound = container.add_stream(codec, rate, layout="mono")
        if has_video:
            picture = container.add_stream("mpeg4", 5, width=16, height=16)
            container.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.rate, frame.pts = rate, delay * rate
        container.mux([*sound.encode(frame), *sound.encode(None)])


def hum_utterances(folder, name, count):
    folder.mkdir(parents=True, exist_ok=True)
    random, utterances = np.random.default_rng(list(name.encode())), []
    for index in range(count):
        words = random.choice(list(TONES), random.integers(1, 5))
        speaker = f"{name}{index % 3}"
        path = folder / f"{speaker}-{index:02}.wav"
        soundfile.write(path, hum(words, seed=random.integers(1 << 30)), 8000)
        utterances.append(Utterance(path.stem, path, " ".join(words), speaker))
    return utterances


def ballast(*args):
    """Runs a command in this process, so that errors arrive as exceptions."""
    parsed = build_parser().parse_args([str(arg) for arg in args])
    parsed.handler(parsed)


def run(*command, status=0, env=None, **options):
    command = [str(arg) for arg in command]
    env = os.environ | {key: str(value) for key, value in (env or {}).items()}
    result = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def refusal(*command, **options):
    """Runs a command that must fail as bad input does, and returns its one line."""
    lines = run(*command, status=2, **options).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


@contextmanager
def started(*command, **options):
    """A process in a group of its own, which is ended however the test ends."""
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [str(arg) for arg in command], start_new_session=True, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@contextmanager
def paused(recipe, command, at_pass, workers):
    """Yields the command's process, and the ids of its workers once all are waiting in that pass."""
    gate = recipe.root / "gate"
    gate.touch()
    with started(*command, env=os.environ | {"PAUSE_AT": str(at_pass), "PAUSE_FILE": str(gate)}) as process:
        try:
            wait_until(
                lambda: len(list(recipe.root.glob("paused.*"))) == workers or process.poll() is not None
            )
            assert process.poll() is None, process.stderr.read()
            yield process, [int(path.suffix[1:]) for path in recipe.root.glob("paused.*")]
        finally:
            gate.unlink(missing_ok=True)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def same_tensors(left, right):
    return left.keys() == right.keys() and all(torch.equal(left[name], right[name]) for name in left)


def build_model(model, bins, vocab_size):
    """A model on filterbanks, from a ModelConfig."""
    return ModelSpec(model, front_end_for(FeatureConfig(num_bins=bins)), vocab_size).build()


def faulty(fault, first, last=None):
    """Overrides for a model that goes wrong in those training passes."""
    options = f"{{fault: {fault}, first: {first}, last: {last or first}}}"
    training = "optim.lr=0.03 train.epochs=30 parallel.warm_share=1"
    return f"model.class=user_models:Faulty model.options={options} {training}"


def spoil_features(recipe, every):
    """Puts a NaN into some utterances, behind the audit's back. Returns their ids."""
    examples, path = (
        read_feature_set(recipe.data / "train_clean", 4).examples,
        recipe.data / "train_clean/feats.scp",
    )
    spoilt = set(sorted({example.original for example in examples})[::every])
    matrices = {example.id: load_features(example).copy() for example in examples}
    for example in examples:
        if example.original in spoilt:
            matrices[example.id][5] = np.nan
    kaldiio.save_ark(str(recipe.root / "spoilt.ark"), matrices, scp=str(path))
    return spoilt


def decode(recipe, trained, name, jobs=1, overrides="", graph=False):
    """Stage 8 for one set of `recipe`, with the model of `trained`. Returns the folder."""
    folders = [recipe.data / name, recipe.exp / f"decode_{name}_{'graph' if graph else 'greedy'}"]
    options = recipe.options(overrides)
    search = [
        "--graph",
        recipe.data / "graph",
        *["--tuned-on", recipe.exp / "decode_dev_graph"] * (name != "dev"),
    ]
    ballast("step", "decode-start", *options, *search * graph, trained.exp / "final", *folders)
    if needs_tuning(folders[1]):
        ballast("step", "decode-tune", *options, trained.exp, *folders)
    for job in range(1, jobs + 1):
        ballast("step", "decode-job", *options, "--job", job, "--jobs", jobs, trained.exp, *folders)
    ballast("step", "decode-finish", "--jobs", jobs, *folders)
    return folders[1]


def sherpa_words(folder, audio, *options):
    """Runs the export's own script, where it can import neither Ballast nor the tests' models."""
    block = "import runpy, sys; sys.modules.update(ballast=None, torch=None); del sys.argv[0]; "
    command = [sys.executable, "-c", block + "runpy.run_path(sys.argv[0])", folder / "sherpa/transcribe.py"]
    return [line.split("\t")[1] for line in run(*command, *options, *audio).stdout.splitlines()]


@dataclass
class Recipe:
    """A work directory."""

    root: Path

    def prepare(self):
        (self.root / "conf.yaml").write_text(CONFIG)
        for name, count in [("train", 48), ("dev", 9), ("test", 9)]:
            write_data_dir(self.data / name, hum_utterances(self.root / "audio", name, count))
        self.run_stages_2_to_4()

    @property
    def data(self):
        return self.root / "data"

    @property
    def exp(self):
        return self.root / "exp/ctc"

    def copy_to(self, root):
        shutil.copytree(self.root, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("audio", "fbank"))
        return Recipe(root)

    def options(self, overrides=""):
        return ["--config-yaml", self.root / "conf.yaml", "--set", overrides]

    def config(self, overrides=""):
        return load_config(self.root / "conf.yaml", overrides)

    def paths(self, exp="ctc"):
        data = self.data
        return TrainingPaths(data / "train_clean", data / "dev_clean", data / "lang", self.root / "exp" / exp)

    def make_features(self, name, overrides="", jobs=2):
        folders, perturb = (self.data / name, self.data / "fbank" / name), name == "train"
        ballast(
            "step",
            "features-start",
            *self.options(overrides),
            "--jobs",
            jobs,
            *["--perturb"] * perturb,
            *folders,
        )
        for job in range(1, jobs + 1):
            ballast("step", "features-job", "--job", job, *folders)
        ballast("step", "features-finish", *["--perturbed", self.data / "train_sp"] * perturb, *folders)

    def run_stages_2_to_4(self, overrides=""):
        for name in ("train", "dev", "test"):
            self.make_features(name, overrides)
        self.run_stages_3_and_4(overrides)

    def run_stages_3_and_4(self, overrides=""):
        data, options = self.data, self.options(overrides)
        ballast("step", "lang", *options, data / "train", data / "lang")
        ballast("step", "filter", *options, data / "train_sp", data / "lang", data / "train_clean")
        ballast("step", "filter", *options, "--dev", data / "dev", data / "lang", data / "dev_clean")

    def warm_start(self, overrides="", exp="ctc", init=None):
        warm_start(self.config(overrides), self.paths(exp), init)

    def train(self, overrides="", exp="ctc", init=None):
        """Both phases, on one worker, in this process."""
        self.warm_start(overrides, exp, init)
        train_in_parallel(self.config(overrides), self.paths(exp), workers=1)

    def run_stages_2_to_9(self, yaml, overrides=""):
        """As steps/run_ctc.sh does on one worker, but in this process, which saves importing torch."""
        shutil.copy(yaml, self.root / "conf.yaml")
        self.run_stages_2_to_4(overrides)
        self.train(overrides)
        self.make_graph(overrides)
        self.run_stage_8(overrides)
        ballast("report", self.exp)
        ballast("export", self.exp, "--out", self.exp / "onnx")

    def make_graph(self, overrides=""):
        data = self.data
        ballast("step", "graph", *self.options(overrides), data / "train", data / "lang", data / "graph")

    def run_stage_8(self, overrides=""):
        """Returns the lines of RESULTS."""
        with redirect_stdout(io.StringIO()) as methods:
            ballast("step", "methods", *self.options(overrides), self.data / "graph")
        for method in methods.getvalue().split():
            for name in ("dev", "test"):
                decode(self, self, name, overrides=overrides, graph=method == "graph")
        return (self.exp / "RESULTS").read_text().splitlines()

    def train_command(self, overrides="", exp="ctc", phase="parallel", workers=2):
        options = [*self.options(overrides), "--phase", phase, "--workers", workers]
        return ["ballast", "step", "train", *options, *vars(self.paths(exp)).values()]

    def run_sh(self, *options):
        """The shell stages, for which any recipe's run.sh will do from stage 2 on."""
        return [ROOT / "egs/yesno/run.sh", "--work-dir", self.root, *self.options()[:2], *options]

    def events(self, kind=None, exp="ctc"):
        return [e for e in read_jsonl(self.paths(exp).exp / "events.jsonl") if kind in (None, e["kind"])]

    def metrics(self, exp="ctc"):
        return read_jsonl(self.paths(exp).exp / "metrics.jsonl")

    def last_weights(self, exp="ctc"):
        return load_tensors(max(self.paths(exp).exp.glob("checkpoints/*/model.safetensors")))

    def final_weights(self, exp="ctc"):
        return load_tensors(self.paths(exp).exp / "final/model.safetensors")


class FileHandler(BaseHTTPRequestHandler):
    """Serves files, with or without ranges, and can hang up part-way."""

    def do_GET(self):
        server = self.server
        path = server.root / unquote(self.path).strip("/")
        path = path / "index.html" if path.is_dir() else path
        if not path.is_file():
            return self.send_error(404)
        content, wanted = path.read_bytes(), self.headers["Range"]
        server.ranges.append(wanted)
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted and server.honour_ranges else 0
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header(
            "Content-Type", "text/html" if path.suffix == ".html" else "application/octet-stream"
        )
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: server.cut_after])

    def log_message(self, *_):
        pass
