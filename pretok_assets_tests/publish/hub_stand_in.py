"""A Hugging Face Hub on loopback, for the real client. It speaks Git LFS, and gives out Xet tokens.

It enforces the Hub's documented limits, keeps every commit, and fails on request. Its clock moves
only when the code under test sleeps, so an hour's wait takes no time.

    with HubStandIn() as hub:
        hub.connect(monkeypatch, tmp_path)  # or pass `hub.environment(tmp_path)` to a subprocess
"""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.hub_routes import ROUTES, TOKEN, Hub


class HangUp(Exception):
    """Raise it from a fault to close the connection unanswered."""


class Silence(Exception):
    """Raise it from a fault to say nothing until the client gives up."""


@dataclass
class _Fault:
    route: str
    effect: Exception | Callable[[], None]
    requests: range
    after: bool


class HubStandIn(Hub):
    def __init__(self):
        self.requests: Counter[str] = Counter()
        self._faults: list[_Fault] = []
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        super().__init__(f"http://127.0.0.1:{self._server.server_port}")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(home / "hf-home"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def connect(self, monkeypatch, home):
        """Point this process at the stand-in. The libraries read their variables on import."""
        import datasets
        from huggingface_hub import HfFileSystem, close_session, constants, hf_api
        from huggingface_hub.utils import _http

        from pretok_assets.io import drivers, retries

        for name, value in self.environment(home).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        monkeypatch.delenv("HF_OIDC_RESOURCE", raising=False)
        files = "/{repo_id}/resolve/{revision}/"
        for owner, name, value in [
            (constants, "ENDPOINT", self.url),
            (constants, "HUGGINGFACE_CO_URL_TEMPLATE", f"{self.url}{files}{{filename}}"),
            (constants, "HF_HUB_DISABLE_XET", True),
            (constants, "HF_HUB_DISABLE_TELEMETRY", True),
            (constants, "HF_HUB_CACHE", str(home / "hf-home/hub")),
            (constants, "HF_TOKEN_PATH", str(home / "hf-home/token")),
            (constants, "HF_STORED_TOKENS_PATH", str(home / "hf-home/stored_tokens")),
            (hf_api.api, "endpoint", self.url),
            (datasets.config, "HF_ENDPOINT", self.url),
            (datasets.config, "HUB_DATASETS_URL", f"{self.url}/datasets{files}{{path}}"),
            (datasets.config, "HF_DATASETS_CACHE", home / "hf-home/datasets"),
            (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
            (datasets.config, "USE_PARQUET_EXPORT", False),
            (retries, "sleep", self.waits.append),
            (_http, "time", SimpleNamespace(**vars(time) | {"sleep": self.waits.append})),
        ]:
            monkeypatch.setattr(owner, name, value)
        close_session()
        HfFileSystem.clear_instance_cache()
        drivers.connect_once.cache_clear()

    def inject(self, route, effect, *, skip=0, times=1, after=False):
        """Raise or call `effect` on a route's next requests: before their work, or `after` it."""
        assert route in ROUTES
        first = self.requests[route] + skip + 1
        self._faults.append(_Fault(route, effect, range(first, first + times), after))

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        for route, pattern in ROUTES.items():
            if found := re.fullmatch(pattern, f"{method} {url.path}"):
                parts = {key: unquote(value) for key, value in found.groupdict().items() if value}
                request = SimpleNamespace(url=url, headers=headers, body=body)
                with self._lock:
                    self.requests[route] += 1
                    self._misbehave(route, after=False)
                    self._authorize(route, request, parts.pop("name", None))
                    reply = getattr(self, f"_{route}")(request, **parts)
                    self._misbehave(route, after=True)
                return reply if isinstance(reply, tuple) else (200, reply, {})
        raise Refusal(404, f"The stand-in has no route for {method} {url.path}")

    def _misbehave(self, route, after):
        for fault in self._faults:
            is_due = fault.route == route and self.requests[route] in fault.requests
            if is_due and fault.after == after:
                if isinstance(fault.effect, Exception):
                    raise fault.effect
                fault.effect()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _serve(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        try:
            if len(body) < size:
                raise HangUp
            status, reply, headers = self.server.hub.answer(
                self.command, self.path, self.headers, body
            )
        except Refusal as refusal:
            status, reply, headers = refusal.reply
        except (HangUp, Silence) as fault:
            if isinstance(fault, Silence):
                self.rfile.read(1)
            self.close_connection = True
            return
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        """Keep the tests' output for the code under test."""
