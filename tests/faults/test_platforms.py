"""Storage as companies set it up: narrow policies, private certificates, Azure and SMB."""

import errno
import json
import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest
import s3fs
from adlfs import AzureBlobFileSystem

from lvad_ops.errors import Unavailable, UnreadableImage
from lvad_ops.operators import connections
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.reading import SourceReader
from lvad_ops.sources.source import open_source
from lvad_ops.storage.folder import Folder
from tests import servers

LISTING = b"""<ListBucketResult><Contents>
    <Key>photos/1.png</Key><Size>5</Size><ETag>"1"</ETag>
</Contents></ListBucketResult>"""


@contextmanager
def serving(answer, tls=None):
    """Yield the URL of a server whose `answer` maps a URL to a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(urlsplit(self.path))
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        server.shutdown()


def only_under_photos(url):
    """Answer as S3 does under a policy on bucket/photos/*."""
    if parse_qs(url.query).get("prefix") == ["photos/"]:
        return 200, {}, LISTING
    if url.path == "/bucket/photos/1.png":
        return 200, {}, b"image"
    return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"


@pytest.fixture
def connection(monkeypatch):
    def define(conn_type, extra, **login):
        given = {"conn_type": conn_type, "extra": extra, **login}
        monkeypatch.setenv("AIRFLOW_CONN_STORAGE", json.dumps(given))
        return "storage"

    return define


def test_a_policy_that_is_limited_to_a_prefix_is_enough():
    with serving(only_under_photos) as url:
        storage = s3fs.S3FileSystem(key="key", secret="secret", endpoint_url=url)
        source = open_source(Folder.at("s3://bucket/photos", storage), SourceSettings())

        assert [file.path for file in source.files] == ["1.png"]
        assert source.folder.read("1.png") == b"image"
        with pytest.raises(Unavailable, match="refused access"):
            open_source(Folder.at("s3://bucket/others", storage), SourceSettings())


def test_a_connections_certificate_authority_is_trusted(tmp_path, connection):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [servers.program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def read(url, **verify):
        extra = {"endpoint_url": url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        conn_id = connection("aws", extra | verify, login="key", password="secret")
        folder = connections.open_folder("s3://bucket/photos", conn_id)
        folder.fs.retries = 1
        return folder.read("1.png")

    with serving(only_under_photos, tls) as url:
        assert read(url, verify=str(certificate)) == b"image"
        with pytest.raises(Unavailable, match=r"SSL|certificate"):
            read(url)


def test_a_client_that_found_no_credentials_is_not_kept(connection, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") and "DISABLED" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    conn_id = connection("aws", {"endpoint_url": "http://127.0.0.1:1"})
    assert connections.open_folder("s3://bucket", conn_id).fs.anon

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    first, second = (connections.open_folder("s3://bucket", conn_id).fs for _ in range(2))

    assert not first.anon
    assert second is first


@pytest.mark.parametrize(
    ("status", "code", "error", "message"),
    [
        (409, "BlobArchived", UnreadableImage, "archived"),
        (403, "AuthorizationFailure", Unavailable, "refused access"),
    ],
)
def test_azure_tells_an_archived_blob_from_wrong_credentials(
    connection, monkeypatch, status, code, error, message
):
    body = f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
    headers = {"x-ms-error-code": code, "Content-Type": "application/xml"}
    with serving(lambda _: (status, headers, body)) as url:
        settings = f"AccountName=account;AccountKey=a2V5;BlobEndpoint={url}/account;"
        # These are the schemes that Airflow's Azure provider registers.
        provider = dict.fromkeys(
            ["abfs", "abfss", "adl"], AzureBlobFileSystem(connection_string=settings)
        )
        monkeypatch.setattr(connections, "get_fs", lambda scheme, _: provider[scheme])
        folder = connections.open_folder("az://container/photos", connection("wasb", {"url": url}))

        with pytest.raises(error, match=message):
            SourceReader(folder).read("1.png")


@pytest.mark.parametrize("code", [errno.EPERM, errno.EOPNOTSUPP])
def test_one_writer_wins_on_a_volume_without_hard_links(tmp_path, monkeypatch, code):
    def link(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", link)
    folder = Folder.at(tmp_path)

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: folder.create("1.json", b"%d" % n), range(16)))

    assert sum(won) == 1
    assert (folder.names(""), folder.read("1.json")) == (["1.json"], b"%d" % won.index(True))
