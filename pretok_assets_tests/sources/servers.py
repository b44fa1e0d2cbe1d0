"""A web server on loopback that can misbehave, and that also answers as a read-only Hub."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO = "owner/corpus"


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        """What happens to the next requests: an HTTP status, "drop" halfway through, or a
        function to call first."""
        self.has_ranges = self.has_lengths = True
        self.stamps = None
        """The headers to send in place of an ETag of the content."""
        self.requests = []
        self.commits = {}

    def commit(self, files, configs=None):
        sha = digest(repr((self.url, files, configs)).encode())
        self.commits[sha] = self.commits["main"] = (sha, files, configs)
        return sha

    def handle_error(self, request, client_address):
        """A reader that seeks hangs up in the middle of an answer."""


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
            else:
                self.send_file(self.hub(path) if "/datasets/" in path else self.server.files[path])
        except KeyError:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})

    def hub(self, path):
        route = re.fullmatch(rf"(?:/api)?/datasets/{REPO}/(\w+)/(\w+)/?(.*)", path)
        sha, files, configs = self.server.commits[route and route[2]]
        if route[1] == "resolve":
            return files[route[3]]
        if route[1] == "revision":
            return json.dumps({"id": REPO, "sha": sha, "cardData": {"configs": configs}}).encode()
        folder = route[3] and f"{route[3]}/"
        below = {folder + p[len(folder) :].split("/")[0] for p in files if p.startswith(folder)}
        if not below:
            raise KeyError(path)
        tree = [
            {"type": "file", "path": p, "size": len(files[p]), "oid": digest(files[p])}
            if p in files
            else {"type": "directory", "path": p, "oid": sha}
            for p in below
        ]
        return json.dumps(tree).encode()

    def send_file(self, content):
        stamps, size = self.server.stamps, len(content)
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
        self.wfile.write(body[: len(body) // 2] if self.fault == "drop" else body)

    def log_message(self, *args):
        """Keep the test output quiet."""
