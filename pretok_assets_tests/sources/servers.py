"""A web server on loopback that can misbehave, and that also answers as a read-only Hub."""

import hashlib
import json
import re
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/corpus"


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        """What happens to each of the next requests: an HTTP status, a status with its headers,
        "drop" to hang up halfway through, or a function to call first."""
        self.has_ranges = self.has_lengths = True
        self.stamps = None
        """The headers to send in place of an ETag of the content, or a function for them."""
        self.storage = None
        """Another server, to which the Hub then redirects."""
        self.signed = {}
        """When this server is the storage: each live signed address, with its content and range."""
        self.entries_per_page = 1000
        self.requests = []
        self.commits = {}

    def commit(self, files, configs=None):
        sha = digest(repr((self.url, files, configs)).encode())
        self.commits[sha] = self.commits["main"] = (sha, files, configs)
        return sha

    def handle_error(self, request, client_address):
        """Ignore errors, since a reader that seeks hangs up in the middle of a response."""


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        self.fault = self.server.faults.pop(0) if self.server.faults else None
        path = unquote(urlsplit(self.path).path)
        if callable(self.fault):
            self.fault()
        try:
            if isinstance(self.fault, int):
                self.answer(self.fault, b"", {"Retry-After": "7"})
            elif isinstance(self.fault, tuple):
                self.answer(self.fault[0], b"", self.fault[1])
            elif path == "/signed":
                self.send_signed()
            elif "/datasets/" in path:
                self.hub(path)
            else:
                self.send_file(self.server.files[path])
        except KeyError:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def hub(self, path):
        route = re.fullmatch(rf"(?:/api)?/datasets/{REPO}/(\w+)/(\w+)/?(.*)", path)
        sha, files, configs = self.server.commits[route and route[2]]
        if route[1] == "resolve":
            return self.resolve(files[route[3]])
        if route[1] == "revision":
            info = {"id": REPO, "sha": sha, "cardData": {"configs": configs}}
            info |= {"private": False, "downloads": 0, "likes": 0, "tags": []}  # for older clients
            return self.send_file(json.dumps(info).encode())
        folder = route[3] and f"{route[3]}/"
        below = {folder + p[len(folder) :].split("/")[0] for p in files if p.startswith(folder)}
        if not below:
            raise KeyError(path)
        tree = [
            {"type": "file", "path": p, "size": len(files[p]), "oid": digest(files[p])}
            if p in files
            else {"type": "directory", "path": p, "oid": sha}
            for p in sorted(below)
        ]
        url = urlsplit(self.path)
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        stop = start + self.server.entries_per_page
        link = {"Link": f'<{self.server.url}{url.path}?cursor={stop}>; rel="next"'}
        return self.answer(200, json.dumps(tree[start:stop]).encode(), link if tree[stop:] else {})

    def resolve(self, content):
        """Serve a file, or redirect as the Hub does, signing any `Range` into the address."""
        if not (storage := self.server.storage):
            return self.send_file(content)
        path = f"/signed?signature=secret{uuid.uuid4().hex}"
        storage.signed[path] = content, self.headers["Range"]
        return self.answer(302, b"", {"Location": storage.url + path})

    def send_signed(self):
        content, only_range = self.server.signed.get(self.path, (None, None))
        if content is None or only_range not in (None, self.headers["Range"]):
            return self.answer(403, b"", {})
        return self.send_file(content)

    def send_file(self, content):
        stamps, size = self.server.stamps, len(content)
        stamps = stamps() if callable(stamps) else stamps
        headers = {"ETag": digest(content)} if stamps is None else dict(stamps)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (wanted and self.server.has_ranges):
            return self.answer(200, content, headers)
        start, last = int(wanted[1]), int(wanted[2] or size - 1)
        if start >= size:
            return self.answer(416, b"", headers | {"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {start}-{last}/{size}"
        return self.answer(206, content[start : last + 1], headers)

    def answer(self, status, body, headers):
        self.send_response(status)
        if self.server.has_lengths:
            self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if self.fault == "drop" else body)

    def log_message(self, *args):
        """Keep the test output quiet."""
