"""A Hugging Face Hub on loopback, for the real client. It speaks Git LFS, not Xet.

It enforces the Hub's documented limits, keeps every commit, and fails on request. Its clock moves
only when the code under test sleeps, so an hour's wait takes no time.

    with HubStandIn() as hub:
        hub.connect(monkeypatch, tmp_path)  # or pass `hub.environment(tmp_path)` to a subprocess
"""

import base64
import hashlib
import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

USER = "ada"
TOKEN = "hf_StandInTokenThatMayWrite0123456789"
READ_TOKEN = "hf_StandInTokenThatMayOnlyRead0123456"

_REPO = r"(?P<name>[^/]+/[^/]+)"
_API = rf"/api/datasets/{_REPO}"
_ROUTES = {
    "whoami": "GET /api/whoami-v2",
    "create": "POST /api/repos/create",
    "validate": "POST /api/validate-yaml",
    "auth_check": rf"GET {_API}/auth-check/write",
    "info": rf"GET {_API}(/revision/(?P<revision>[^/]+))?",
    "refs": rf"GET {_API}/refs",
    "tree": rf"GET {_API}/tree/(?P<revision>[^/]+)(/(?P<path>.*))?",
    "paths_info": rf"POST {_API}/paths-info/(?P<revision>[^/]+)",
    "resolve": rf"(GET|HEAD) /datasets/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
    "preupload": rf"POST {_API}/preupload/main",
    "batch": rf"POST /datasets/{_REPO}\.git/info/lfs/objects/batch",
    "put": r"PUT /storage/(?P<oid>\w+)",
    "commit": rf"POST {_API}/commit/main",
    "tag": rf"POST {_API}/tag/(?P<revision>[^/]+)",
}
_WRITES = {"create", "auth_check", "preupload", "batch", "commit", "tag"}


@dataclass
class Limits:
    entries_per_folder: int = 10_000
    files_per_repo: int = 100_000
    files_per_commit: int = 100
    commits_per_hour: int = 128
    entries_per_page: int = 1_000
    licenses: tuple[str, ...] = ("apache-2.0", "cc-by-4.0", "mit", "odc-by", "other")


@dataclass(frozen=True)
class Blob:
    content: bytes
    lfs: bool = False

    @cached_property
    def sha256(self):
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def git_id(self):
        stored = f"oid sha256:{self.sha256}\n".encode() if self.lfs else self.content
        return hashlib.sha1(b"blob %d\0" % len(stored) + stored).hexdigest()

    @property
    def etag(self):
        return self.sha256 if self.lfs else self.git_id


@dataclass
class Repo:
    private: bool
    commits: dict[str, dict[str, Blob]] = field(default_factory=dict)
    """Oldest first."""
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def head(self):
        return next(reversed(self.commits))

    def resolve(self, revision):
        commit = self.head if revision in (None, "main") else self.tags.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, "Invalid rev id", {"X-Error-Code": "RevisionNotFound"})
        return commit

    def tree(self, revision=None):
        return self.commits[self.resolve(revision)]

    def files(self, revision=None):
        return {path: blob.content for path, blob in self.tree(revision).items()}

    def append(self, tree):
        state = [*self.commits, *(path + blob.git_id for path, blob in tree.items())]
        self.commits[hashlib.sha1(" ".join(state).encode()).hexdigest()] = tree

    def push(self, changes):
        """Commit as someone else. None deletes a file."""
        tree = self.tree() | {p: c if c is None else Blob(c) for p, c in changes.items()}
        self.append({path: blob for path, blob in tree.items() if blob})


class Refusal(Exception):
    """Raise it from a fault to answer with an error."""

    def __init__(self, status, message="Injected fault", headers=None):
        self.reply = status, {"error": message}, headers or {}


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


class HubStandIn:
    def __init__(self):
        self.limits = Limits()
        self.repos: dict[str, Repo] = {}
        self.objects: dict[str, bytes] = {}
        self.uploads: list[str] = []
        """The SHA-256 of each large file received, repeats included."""
        self.requests: Counter[str] = Counter()
        self.waits: list[float] = []
        self._commit_times: list[float] = []
        self._faults: list[_Fault] = []
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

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

        from pretok_assets.publish.hub import calls
        from pretok_assets.store.files import _connect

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
            (calls, "sleep", self.waits.append),
            (_http, "time", SimpleNamespace(**vars(time) | {"sleep": self.waits.append})),
        ]:
            monkeypatch.setattr(owner, name, value)
        close_session()
        HfFileSystem.clear_instance_cache()
        _connect.cache_clear()

    def create(self, name, files=None, private=True):
        repo = self.repos[name] = Repo(private)
        repo.append({".gitattributes": Blob(b"*.parquet filter=lfs diff=lfs merge=lfs -text\n")})
        if files:
            repo.push(files)
        return repo

    def state(self):
        """Equal before and after anything that changed nothing."""
        repos = {name: (r.private, list(r.commits), dict(r.tags)) for name, r in self.repos.items()}
        return repos, list(self.uploads)

    def inject(self, route, effect, *, skip=0, times=1, after=False):
        """Raise or call `effect` on a route's next requests: before their work, or `after` it."""
        assert route in _ROUTES
        first = self.requests[route] + skip + 1
        self._faults.append(_Fault(route, effect, range(first, first + times), after))

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        for route, pattern in _ROUTES.items():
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

    def _authorize(self, route, request, name):
        token = request.token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in ("", TOKEN, READ_TOKEN) or (not token and route in {"whoami", *_WRITES}):
            raise Refusal(401, "Invalid credentials in Authorization header")
        request.name, request.repo = name, self.repos.get(name)
        if name and (request.repo is None or (request.repo.private and not token)):
            status = 404 if token else 401
            raise Refusal(status, "Repository not found", {"X-Error-Code": "RepoNotFound"})
        if route in _WRITES and (token != TOKEN or (name and not name.startswith(f"{USER}/"))):
            raise Refusal(403, "You don't have the rights to write here")

    def _whoami(self, request):
        role = "write" if request.token == TOKEN else "read"
        return {"name": USER, "orgs": [], "auth": {"accessToken": {"role": role}}}

    def _auth_check(self, request):
        return {}

    def _create(self, request):
        wish = json.loads(request.body)
        name = f"{wish['organization']}/{wish['name']}"
        if wish["organization"] != USER:
            raise Refusal(403, "You don't have the rights to create a dataset in this namespace")
        status = 409 if name in self.repos else 200
        if status == 200:
            self.create(name, private=wish.get("visibility") == "private")
        return status, {"url": f"{self.url}/datasets/{name}"}, {}

    def _validate(self, request):
        found = re.match(r"---\n(.*?)\n---\n", json.loads(request.body)["content"], re.DOTALL)
        metadata = yaml.safe_load(found[1]) if found else {}
        if metadata.get("license", "other") not in self.limits.licenses:
            return 400, {"errors": [{"message": '"license" must be one of the known ones'}]}, {}
        return {}

    def _info(self, request, revision=None):
        repo = request.repo
        siblings = [{"rfilename": path} for path in repo.tree(revision)]
        sha = repo.resolve(revision)
        return {"id": request.name, "sha": sha, "private": repo.private, "siblings": siblings}

    def _refs(self, request):
        def refs(kind, named):
            return [{"name": n, "ref": f"refs/{kind}/{n}", "targetCommit": c} for n, c in named]

        branches = refs("heads", [("main", request.repo.head)])
        tags = refs("tags", request.repo.tags.items())
        return {"branches": branches, "tags": tags, "converts": []}

    def _tree(self, request, revision, path=""):
        query, tree = parse_qs(request.url.query), request.repo.tree(revision)
        prefix = f"{path.rstrip('/')}/" if path else ""
        deep = query.get("recursive", ["false"])[0].lower() == "true"
        below = [name for name in _entries(tree) if name.startswith(prefix)]
        if not below:
            raise Refusal(404, "Entry not found", {"X-Error-Code": "EntryNotFound"})
        names = sorted(name for name in below if deep or "/" not in name[len(prefix) :])
        start = int(query.get("cursor", [0])[0])
        stop = start + self.limits.entries_per_page
        link = f'<{self.url}{request.url.path}?recursive={deep}&cursor={stop}>; rel="next"'
        page = [_describe(name, tree.get(name)) for name in names[start:stop]]
        return 200, page, {"Link": link} if stop < len(names) else {}

    def _paths_info(self, request, revision):
        tree, paths = request.repo.tree(revision), parse_qs(request.body.decode())["paths"]
        return [_describe(path, tree.get(path)) for path in _entries(tree) & set(paths)]

    def _resolve(self, request, revision, path):
        headers = {"X-Repo-Commit": request.repo.resolve(revision)}
        if not (blob := request.repo.tree(revision).get(path)):
            raise Refusal(404, "Entry not found", headers | {"X-Error-Code": "EntryNotFound"})
        headers |= {"ETag": f'"{blob.etag}"', "Accept-Ranges": "bytes"}
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))):
            return 200, blob.content, headers
        size = len(blob.content)
        start = int(span[1]) if span[1] else max(0, size - int(span[2]))
        stop = min(size, int(span[2]) + 1) if span[1] and span[2] else size
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return 206, blob.content[start:stop], headers

    def _preupload(self, request):
        tree = request.repo.tree()
        ignored = tree.get(".gitignore", Blob(b"")).content.decode().split()

        def verdict(path, size, sample):
            is_large = path.endswith(".parquet") or size > 10_000_000
            return {
                "path": path,
                "uploadMode": "lfs" if is_large else "regular",
                "shouldIgnore": any(PurePosixPath(path).match(rule) for rule in ignored),
                "oid": tree[path].etag if path in tree else None,
            }

        return {"files": [verdict(**file) for file in json.loads(request.body)["files"]]}

    def _batch(self, request):
        objects = json.loads(request.body)["objects"]
        for entry in objects:
            if entry["oid"] not in self.objects:
                entry["actions"] = {"upload": {"href": f"{self.url}/storage/{entry['oid']}"}}
        return {"objects": objects}

    def _put(self, request, oid):
        """Takes the client's word for the hash, so that sending the right bytes is up to pretok."""
        self.objects[oid] = request.body
        self.uploads.append(oid)
        return {}

    def _commit(self, request):
        repo, limits, now = request.repo, self.limits, sum(self.waits)
        header, *operations = map(json.loads, request.body.splitlines())
        recent = [moment for moment in self._commit_times if moment > now - 3600]
        if len(recent) >= limits.commits_per_hour:
            limit = f'"commits";r=0;t={int(recent[0] + 3600 - now)}'
            raise Refusal(429, "You have exceeded the rate limit for commits", {"RateLimit": limit})
        if header["value"].get("parentCommit", repo.head) != repo.head:
            raise Refusal(412, "A commit has happened since. Please refresh and try again.")
        if len(operations) > limits.files_per_commit:
            raise Refusal(413, "Too many files in one commit")
        tree = dict(repo.tree())
        for operation in operations:
            self._apply(tree, operation["key"], operation["value"])
        crowds = Counter(entry.rpartition("/")[0] for entry in _entries(tree))
        if len(tree) >= limits.files_per_repo or max(crowds.values()) > limits.entries_per_folder:
            raise Refusal(400, "Too many files in the repository, or in one of its folders")
        repo.append(tree)
        self._commit_times.append(now)
        url = f"{self.url}/datasets/{request.name}/commit/{repo.head}"
        return {"commitOid": repo.head, "commitUrl": url}

    def _apply(self, tree, kind, value):
        path = value["path"]
        if kind == "file":
            tree[path] = Blob(base64.b64decode(value["content"]))
        elif kind == "lfsFile":
            if len(self.objects.get(value["oid"], b"")) != value["size"]:
                raise Refusal(400, f"An LFS pointer pointed to a file that does not exist: {path}")
            tree[path] = Blob(self.objects[value["oid"]], lfs=True)
        else:
            folder = f"{path.rstrip('/')}/"
            doomed = (
                [p for p in tree if p.startswith(folder)] if kind == "deletedFolder" else [path]
            )
            if not doomed or not all(tree.pop(name, None) for name in doomed):
                raise Refusal(404, "No such file", {"X-Error-Code": "EntryNotFound"})

    def _tag(self, request, revision):
        tag = json.loads(request.body)["tag"]
        if tag in request.repo.tags:
            raise Refusal(409, "Tag reference exists already")
        request.repo.tags[tag] = request.repo.resolve(revision)
        return {}


def _entries(tree):
    """Files and folders."""
    parents = {path.rpartition("/")[0] for path in tree}
    folders = {str(f) for parent in parents for f in PurePosixPath(parent, "file").parents}
    return (folders - {"."}) | tree.keys()


def _describe(path, blob):
    if blob is None:
        return {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
    entry = {"type": "file", "path": path, "size": len(blob.content), "oid": blob.git_id}
    if blob.lfs:
        entry["lfs"] = {"oid": blob.sha256, "size": entry["size"], "pointerSize": 130}
    return entry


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
