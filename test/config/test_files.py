import re

import pytest

from ballast.config.files import differences, flatten, format_config, load_config
from ballast.config.schema import Config
from ballast.errors import InputError
from support import ROOT


def test_overrides_beat_the_file_and_the_file_beats_the_defaults(tmp_path):
    (tmp_path / "c.yaml").write_bytes(b"\xef\xbb\xbftrain:\r\n  epochs: 3\r\n  seed: 7\r\noptim:\r\n")
    overrides = " train.epochs=5  optim.lr=1e-4 features.speeds=[1.1, 1] model.options.dropout=1e-1"
    config = load_config(tmp_path / "c.yaml", overrides)
    assert (config.train.epochs, config.train.seed, config.train.accumulate) == (5, 7, 1)
    assert (config.optim.lr, config.features.speeds) == (0.0001, (1.0, 1.1))
    assert config.model.options == {"dropout": 0.1}


def test_another_class_does_not_inherit_the_files_options(tmp_path):
    (tmp_path / "c.yaml").write_text("model: {class: conv, options: {kernel_size: 3}}")
    assert load_config(tmp_path / "c.yaml", "model.options.dim=8 model.class=blstm").model.options == {
        "dim": 8
    }
    assert load_config(tmp_path / "c.yaml", "model.class=conv").model.options == {"kernel_size": 3}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.epoch=3", "unknown configuration key train.epoch; did you mean train.epochs?"),
        ("trian.epochs=3", "unknown configuration key trian.epochs; did you mean train.epochs?"),
        ("train.lr=0.1", "did you mean optim.lr?"),
        ("train.epochs=0", "train.epochs cannot be 0: it should be greater than 0."),
        ("train.epochs=true", "train.epochs cannot be True"),
        ("train.precision=fp8", "'fp32', 'bf16' or 'fp16'"),
        ("optim.lr=.nan", "finite"),
        ("features.speeds=[0.9]", "should include 1.0"),
        ("features.speeds=1.0", "list, as in [1.0]"),
        ("train=3", "train is a section"),
        ("train.epochs", "--set takes key=value pairs"),
        ("train.epochs = 3", "--set takes key=value pairs"),
        ("features.speeds=[1.0", "not valid YAML"),
        ("optim.lr=1 optim.lr.x=2", "lr is a single value"),
    ],
)
def test_a_bad_override_is_explained(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(None, overrides)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  epochs: 1\n  epochs: 2\n", "line 3.*duplicate key"),
        ("train:\n\tepochs: 1\n", "line 2.*spaces, not tabs"),
        ("train.epochs: 1\n", "indented under 'train:'"),
        ("- 1\n", "should hold sections"),
        ("model: {options: {day: 2020-01-01}}\n", "model.options.day"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "c.yaml")


def test_a_written_configuration_reads_back_the_same(tmp_path):
    config = load_config(None, "optim.lr=1e-5 model.class=a.b:C model.options={x: [1, 2], y: 'no', z: null}")
    (tmp_path / "c.yaml").write_text(format_config(config))
    assert load_config(tmp_path / "c.yaml") == config


def test_differences_name_key_and_values():
    changed = differences(Config(), load_config(None, "optim.lr=0.5 model.options.dim=8"))
    assert list(changed.values()) == [
        "optim.lr was 0.001 and is now 0.5",
        "model.options.dim was null and is now 8",
    ]


def test_the_manual_lists_every_key_with_its_default():
    rows = re.findall(r"^\| `(\w+\.\w+)` \| `(.+?)` \|", (ROOT / "docs/configuration.md").read_text(), re.M)
    assert {key for key, _ in rows} == set(flatten(Config().to_dict()))
    assert load_config(None, " ".join(f"{key}={default}" for key, default in rows)) == Config()
