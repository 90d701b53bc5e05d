import gzip
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from fsreg.datamodules.sources import download
from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import fingerprint, read_file
from fsreg.errors import InputError

CONTENT = np.random.default_rng(0).bytes(50_000)


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/silent":
            self.rfile.read()  # until the client hangs up
        elif self.path == "/gone":
            self.send_error(404)
        else:
            time.sleep(0.1 * (self.path == "/slow"))
            content = b"<!DOCTYPE html><title>Log in</title>" if self.path == "/login" else CONTENT
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if self.path == "/login" else "application/octet-stream")
            self.send_header("Content-Length", str(len(content) + (self.path == "/cut")))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FSREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("FSREG_OFFLINE", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_concurrent_callers_share_one_download(server):
    remote = Remote(f"{server.url}/slow", "data.bin")
    with ThreadPoolExecutor(3) as pool:
        contents = list(pool.map(lambda _: locate(None, remote, download=True).read_bytes(), range(3)))
    assert contents == [CONTENT] * 3
    assert locate(None, remote, download=False).read_bytes() == CONTENT
    assert server.requests == ["/slow"]


@pytest.mark.parametrize(
    ("route", "cause"),
    [("gone", "404"), ("cut", "broken"), ("login", "web page"), ("silent", "timed out"), ("fine", "whole zip")],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, monkeypatch, route, cause):
    if route == "silent":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(InputError, match=rf"{cause}.*Get {server.url}/{route} and save it as .*cache.data\.zip"):
        locate(None, Remote(f"{server.url}/{route}", "data.zip"), download=True)
    assert {file.name for file in (tmp_path / "cache").iterdir()} <= {"data.zip.lock"}


def test_nothing_is_fetched_when_forbidden_or_for_a_wrong_path(server, tmp_path, monkeypatch):
    remote = Remote(f"{server.url}/fine", "data.bin")
    with pytest.raises(InputError, match="typo does not exist"):
        locate(tmp_path / "typo", remote, download=True)
    with pytest.raises(InputError, match="switched off"):
        locate(None, remote, download=False)
    monkeypatch.setenv("FSREG_OFFLINE", "1")
    with pytest.raises(InputError, match="FSREG_OFFLINE"):
        locate(None, remote, download=True)
    assert server.requests == []


def test_an_unusable_cache_folder_is_named(server, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="FSREG_CACHE"):
        locate(None, Remote(f"{server.url}/fine", "data.bin"), download=True)


@pytest.fixture(params=["gz", "zip", "tar", "gztar"])
def packed(request, tmp_path):
    folder = tmp_path / "above/data"
    folder.mkdir(parents=True)
    if request.param == "gz":
        (folder / "Table.CSV.gz").write_bytes(gzip.compress(CONTENT))
    else:
        (tmp_path / "loose/inner").mkdir(parents=True)
        (tmp_path / "loose/inner/Table.CSV").write_bytes(CONTENT)
        (tmp_path / "loose/inner/._Table.CSV").write_bytes(b"macOS metadata")
        shutil.make_archive(folder / "release", request.param, tmp_path / "loose")
    return next(folder.iterdir())


def test_a_file_is_found_however_it_is_packed(packed):
    for path in (packed, packed.parent, packed.parent.parent):
        assert read_file(path, "table.csv").content == CONTENT


def test_a_truncated_file_is_named(packed):
    packed.write_bytes(packed.read_bytes()[:30_000])
    with pytest.raises(InputError, match=rf"{packed.name}.*truncated"):
        read_file(packed.parent, "table.csv")


def test_a_search_must_have_one_answer(tmp_path):
    with pytest.raises(InputError, match=r"no table\.csv"):
        read_file(tmp_path, "table.csv")
    (tmp_path / "table.csv").write_bytes(b"one")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"one"))
    assert read_file(tmp_path, "table.csv").content == b"one"
    (tmp_path / "table.csv").write_bytes(b"two")
    with pytest.raises(InputError, match="differ"):
        read_file(tmp_path, "table.csv")


def test_a_fingerprint_follows_values_and_shape_but_not_memory_layout():
    values = np.arange(6.0).reshape(2, 3)
    assert fingerprint(values) == fingerprint(np.asfortranarray(values))
    assert len({fingerprint(values), fingerprint(values + 1), fingerprint(values.reshape(3, 2))}) == 3
    mixed = [np.array(["M", float(text)], dtype=object) for text in ("0.5", "0.50")]
    assert fingerprint(mixed[0]) == fingerprint(mixed[1])
