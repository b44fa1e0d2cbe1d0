"""A real S3 server on loopback, and a proxy that counts, delays and fails the requests to it.

with minio(folder) as endpoint, proxy(endpoint, delay_seconds=0.04) as slow:
    subprocess.run(command, env={**os.environ, **environment(slow.url)})
    print(len(slow.requests))
"""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pretok_assets_tests.sources.servers import serving

KEY, SECRET = "testing", "testing-secret"


def environment(endpoint):
    """The variables that send a process's S3 requests to `endpoint`, and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def new_bucket(endpoint):
    import s3fs

    options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET, "skip_instance_cache": True}
    s3fs.S3FileSystem(**options).mkdir(bucket := f"bucket-{uuid.uuid4().hex}")
    return bucket


def read_only_environment(endpoint):
    """Like `environment`, but with keys that may only read and list."""
    import botocore.session

    allowed = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [allowed | {"Resource": ["arn:aws:s3:::*"]}]}
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    sts = botocore.session.Session().create_client(
        "sts", "us-east-1", endpoint_url=endpoint, **keys
    )
    role = {"RoleArn": "arn:aws:iam:::role/reader", "RoleSessionName": "reader"}
    given = sts.assume_role(Policy=json.dumps(policy), **role)["Credentials"]
    return environment(endpoint) | {
        "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
        "AWS_SESSION_TOKEN": given["SessionToken"],
    }


@contextmanager
def minio(folder):
    """Run `minio` from the PATH on the files in `folder`. Gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    settings |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    Path(folder, "data").mkdir(parents=True, exist_ok=True)
    command = ["minio", "server", "--quiet", "--address", address, f"{folder}/data"]
    with (
        (log := Path(folder, "minio.log")).open("wb") as output,
        subprocess.Popen(
            command, env={"PATH": os.environ["PATH"], **settings}, stdout=output, stderr=output
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MinIO did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield f"http://{address}"
        finally:
            server.kill()


def _is_ready(address):
    with suppress(OSError), closing(http.client.HTTPConnection(address, timeout=5)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


@dataclass
class Request:
    method: str
    path: str
    """The path, including its query."""
    headers: http.client.HTTPMessage
    bytes_up: int
    bytes_down: int = 0
    status: int | None = None


@dataclass(frozen=True)
class Fault:
    """An S3 error to answer with. Without a status, the connection is closed unanswered."""

    status: int | None = None
    code: str = ""
    lands: bool = False
    """Whether the server carries the request out all the same."""


class Proxy(ThreadingHTTPServer):
    """`delay_seconds` and `fault` may be set at any time, and `requests` cleared."""

    request_queue_size = 256

    def __init__(self, endpoint, delay_seconds):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream, self.delay_seconds = endpoint.removeprefix("http://"), delay_seconds
        self.requests: list[Request] = []
        self.fault: Callable[[Request], Fault | None] = lambda request: None

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may be killed
            super().handle_error(request, client_address)


def proxy(endpoint, delay_seconds=0.0):
    return serving(Proxy(endpoint, delay_seconds))


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with closing(http.client.HTTPConnection(self.server.upstream)) as self.upstream:
            super().handle()

    def relay(self):
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        self.server.requests.append(request := Request(self.command, self.path, self.headers, size))
        time.sleep(self.server.delay_seconds)
        fault = self.server.fault(request)
        if fault is None or fault.lands:
            status, headers, content = self.forward(body)
        if fault is not None:
            if fault.status is None:
                self.close_connection = True
                return
            error = f"<Error><Code>{fault.code}</Code><Message>{fault.code}</Message></Error>"
            status, headers = fault.status, []
            content = b"" if self.command == "HEAD" else error.encode()
        request.status, request.bytes_down = status, len(content)
        self.answer(status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def forward(self, body):
        # The client's Host header goes along, since the signature covers it.
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        try:
            self.upstream.request(self.command, self.path, body or None, headers)
            reply = self.upstream.getresponse()
        except ConnectionError:  # the server closes a connection that idles, or after a refusal
            self.upstream.close()
            self.upstream.request(self.command, self.path, body or None, headers)
            reply = self.upstream.getresponse()
        return reply.status, reply.getheaders(), reply.read()

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        if not any(name.lower() == "content-length" for name, _ in headers):
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
