import io
import os
import random
import shutil
import ssl
import tarfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ballast.corpus import run_preparer
from ballast.data import download
from ballast.data.download import Archive, content_digest, download_corpus
from ballast.errors import InputError
from ballast.storage.files import file_digest
from support import FileHandler, run

AUDIO = random.Random(0).randbytes(200_000)


def publish(server, files):
    path = server.root / "corpus.tar.gz"
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return Archive(f"{server.url}/corpus.tar.gz", file_digest(path))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds for which the download would have slept."""
    taken = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=taken.append))
    return taken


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


def test_a_server_that_is_down_is_given_time_but_a_wrong_address_is_not(pauses, server, tmp_path):
    with pytest.raises(InputError, match="Not Found"):
        download_corpus(Archive(f"{server.url}/gone.tar.gz", "0"), tmp_path / "corpus")
    assert pauses == []
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="refused"):
        download_corpus(Archive(f"{server.url}/corpus.tar.gz", "0"), tmp_path / "corpus")
    assert pauses == [2, 10, 30, 60]


def test_a_tls_error_in_mid_body_is_resumed(server, archive, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    names = ["-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *names,
        "-keyout",
        key,
        "-out",
        certificate,
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr("urllib.request._opener", None)  # from Python 3.12, it keeps what it first trusted
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def serve_and_garble(request, address):
        with context.wrap_socket(request, server_side=True) as secure:
            FileHandler(secure, address, server)
            os.write(
                secure.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32)
            )  # a record that cannot be decrypted

    server.finish_request, server.cut_after = serve_and_garble, 150_000
    download_corpus(replace(archive, url=archive.url.replace("http:", "https:")), tmp_path / "corpus")
    assert len(server.ranges) == 2
    assert (tmp_path / "corpus/wav/a.wav").read_bytes() == AUDIO


@pytest.mark.parametrize("mirror", ["resources", "resources/", "resources/31"])
def test_a_mirror_of_openslr_serves_archives_of_several_numbers(server, archive, tmp_path, mirror):
    parts = {}
    for number in (12, 31):
        (folder := server.root / f"resources/{number}").mkdir(parents=True)
        shutil.copy(server.root / "corpus.tar.gz", folder / f"{number}.tar.gz")
        parts[str(number)] = replace(archive, url=f"{server.url}/gone/resources/{number}/{number}.tar.gz")
    run_preparer(parts, dict, ["get", str(tmp_path / "corpus"), "--url", f"{server.url}/{mirror}"])
    assert [(tmp_path / "corpus" / part / "wav/a.wav").read_bytes() for part in parts] == [AUDIO, AUDIO]
