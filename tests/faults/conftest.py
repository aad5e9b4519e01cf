import socket
from contextlib import suppress
from threading import Thread

import pytest
import s3fs

from lvad_ops.storage.folder import Folder
from tests import servers

SECRET = "not-to-be-seen-anywhere"


class Link:
    """A loopback relay to the S3 server, which records requests and can be cut."""

    def __init__(self, port):
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.requests, self.is_up = [], True
        # The answer to the next request that begins so is lost, though the server acts on it.
        self.loses_answer_to = None
        Thread(target=self._accept, daemon=True).start()

    def folder(self, url, secret=SECRET):
        storage = s3fs.S3FileSystem(
            key="key",
            secret=secret,
            endpoint_url=self.url,
            config_kwargs={"retries": {"total_max_attempts": 1}},
            skip_instance_cache=True,
        )
        # The libraries' own patience would only make the tests slow.
        storage.retries = 1
        return Folder.at(url, storage)

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            server, losing = socket.create_connection(("127.0.0.1", self._target)), []
            for ends in ((client, server), (server, client)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                Thread(target=self._relay, args=(*ends, losing), daemon=True).start()

    def _relay(self, source, target, losing):
        with source, suppress(OSError):
            while (data := source.recv(65536)) and self.is_up:
                line = data.partition(b"\r\n")[0].decode("latin-1")
                if line.endswith(" HTTP/1.1"):
                    self.requests.append(line)
                    if self.loses_answer_to and line.startswith(self.loses_answer_to):
                        losing.append(line)
                        self.loses_answer_to = None
                elif losing and line.startswith("HTTP/1.1 200"):
                    break
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("s3"), "key", SECRET) as port:
        Link(port).folder("s3://bucket").fs.mkdir("bucket")
        yield port


@pytest.fixture
def link(s3_port):
    return Link(s3_port)


@pytest.fixture
def prefix(tmp_path):
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture(params=["disk", "s3"])
def any_folder(request, tmp_path, prefix):
    if request.param == "disk":
        return Folder.at(tmp_path / "store")
    return request.getfixturevalue("link").folder(prefix)
