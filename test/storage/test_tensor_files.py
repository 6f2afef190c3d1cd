"""Our reader and writer of safetensors files, held against the library's."""

import errno
import os

import pytest
import torch
from safetensors.torch import load, save

from ballast.errors import InputError
from ballast.storage.files import file_digest
from ballast.storage.tensor_files import Base, TensorFile, tensor_file_digest, write_tensor_file
from support import same_tensors

pytestmark = pytest.mark.torch

TYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()  # noqa: SIM905
TENSORS = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in TYPES}
TENSORS |= {"é": torch.tensor(2.5), "empty": torch.zeros(0, 3), "column": torch.ones(3, 4)[:1, 1]}


def test_the_library_writes_the_same_bytes(tmp_path):
    tensors = TENSORS | {"turned": TENSORS["float32"].T, "tied": TENSORS["int64"]}
    write_tensor_file(tmp_path / "file", tensors)
    dense = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    assert (tmp_path / "file").read_bytes() == save(dense)
    assert tensor_file_digest(tensors) == file_digest(tmp_path / "file")
    read = TensorFile(tmp_path / "file")
    assert same_tensors(read, tensors)
    assert all(read[name].dtype == tensor.dtype for name, tensor in tensors.items())


def test_a_file_takes_what_it_lacks_from_its_base(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    path, own = tmp_path / "a/b/file", {"x": torch.ones(2)}
    write_tensor_file(tmp_path / "base", {"x": torch.zeros(2), "y": torch.zeros(3)})
    write_tensor_file(path, own, Base("base", file_digest(tmp_path / "base")))
    assert same_tensors(TensorFile(path), own | {"y": torch.zeros(3)})
    assert same_tensors(load(path.read_bytes()), own)
    (tmp_path / "base").unlink()
    with pytest.raises(InputError, match="needs base in a folder above it"):
        TensorFile(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-1],
        lambda whole: whole + b"\0",
        lambda whole: bytes(len(whole)),
        lambda whole: whole.replace(b"F32", b"F99"),
        lambda whole: whole.replace(b"[2,3]", b"[9,9]"),
        lambda whole: (2).to_bytes(8, "little") + b"[]",
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    write_tensor_file(tmp_path / "file", TENSORS)
    (tmp_path / "file").write_bytes(damage((tmp_path / "file").read_bytes()))
    with pytest.raises(InputError, match="file is damaged"):
        TensorFile(tmp_path / "file")


def test_a_full_disk_is_reported_with_the_path_and_gets_its_space_back(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError) as caught:
        write_tensor_file(tmp_path / "file", TENSORS)
    assert caught.value.filename == str(tmp_path / "file")
    assert not list(tmp_path.iterdir())
