import io
import random
import tarfile

import pytest

from ballast.data.download import Archive, content_digest, download_corpus
from ballast.errors import InputError
from ballast.storage.files import file_digest

AUDIO = random.Random(0).randbytes(200_000)


def publish(server, files):
    path = server.root / "corpus.tar.gz"
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return Archive(f"{server.url}/corpus.tar.gz", file_digest(path))


@pytest.fixture
def archive(server):
    return publish(server, {"top/wav/a.wav": AUDIO})


def test_a_corpus_is_downloaded_once(server, archive, tmp_path):
    for _ in range(2):
        download_corpus(archive, tmp_path / "download/corpus")
    assert (tmp_path / "download/corpus/wav/a.wav").read_bytes() == AUDIO
    assert server.ranges == [None]
    assert [path.name for path in (tmp_path / "download").iterdir()] == ["corpus"]


def test_a_dropped_connection_resumes_where_it_stopped(server, archive, tmp_path):
    server.cut_after = 45_000
    download_corpus(archive, tmp_path / "corpus")
    assert server.ranges == [None, *(f"bytes={45_000 * n}-" for n in (1, 2, 3, 4))]
    assert (tmp_path / "corpus/wav/a.wav").read_bytes() == AUDIO


@pytest.mark.parametrize("honour_ranges", [True, False])
@pytest.mark.parametrize("have", [1000, None])
def test_an_earlier_runs_part_is_completed(server, archive, tmp_path, honour_ranges, have):
    part = (server.root / "corpus.tar.gz").read_bytes()[:have]
    (tmp_path / "corpus.tar.part").write_bytes(part)
    server.honour_ranges = honour_ranges
    download_corpus(archive, tmp_path / "corpus")
    assert server.ranges == [f"bytes={len(part)}-"]
    assert (tmp_path / "corpus/wav/a.wav").read_bytes() == AUDIO


def test_a_server_that_never_finishes_is_given_up_on(server, archive, tmp_path):
    server.cut_after, server.honour_ranges = 1000, False
    with pytest.raises(InputError, match="run again to resume"):
        download_corpus(archive, tmp_path / "corpus")
    assert not (tmp_path / "corpus").exists()


def test_a_wrong_checksum_leaves_nothing(archive, tmp_path):
    with pytest.raises(InputError, match="failed its checksum"):
        download_corpus(Archive(archive.url, "0" * 64), tmp_path / "download/corpus")
    assert list((tmp_path / "download").iterdir()) == []


def test_a_missing_archive_names_the_alternative(server, tmp_path):
    with pytest.raises(InputError, match=r"Not Found.*--corpus DIR"):
        download_corpus(Archive(f"{server.url}/gone.tar.gz", "0"), tmp_path / "corpus")


def test_a_checksum_of_contents_survives_repacking_but_not_a_changed_file(server, archive, tmp_path):
    download_corpus(archive, tmp_path / "first")
    by_content = Archive(archive.url, content_digest(tmp_path / "first", ("wav/*",)), covers=("wav/*",))
    publish(server, {"other/README": b"new", "other/../stray": b"", "other/wav/a.wav": AUDIO})
    download_corpus(by_content, tmp_path / "second")
    assert (tmp_path / "second/wav/a.wav").read_bytes() == AUDIO
    assert not (tmp_path / "stray").exists()
    publish(server, {"top/wav/a.wav": AUDIO[1:]})
    with pytest.raises(InputError, match="failed its checksum"):
        download_corpus(by_content, tmp_path / "third")
