"""What the stand-in Hub answers on each route, within the real one's documented limits."""

import base64
import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import parse_qs

import yaml

from pretok_assets_tests.publish.hub_repos import Blob, Refusal, Repo

USER = "ada"
TOKEN = "hf_StandInTokenThatMayWrite0123456789"
READ_TOKEN = "hf_StandInTokenThatMayOnlyRead0123456"

_REPO = r"(?P<name>[^/]+/[^/]+)"
_API = rf"/api/datasets/{_REPO}"
ROUTES = {
    "whoami": "GET /api/whoami-v2",
    "create": "POST /api/repos/create",
    "validate": "POST /api/validate-yaml",
    "auth_check": rf"GET {_API}/auth-check/write",
    "info": rf"GET {_API}(/revision/(?P<revision>[^/]+))?",
    "settings": rf"PUT {_API}/settings",
    "refs": rf"GET {_API}/refs",
    "tree": rf"GET {_API}/tree/(?P<revision>[^/]+)(/(?P<path>.*))?",
    "paths_info": rf"POST {_API}/paths-info/(?P<revision>[^/]+)",
    "resolve": rf"(GET|HEAD) /datasets/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
    "preupload": rf"POST {_API}/preupload/main",
    "batch": rf"POST /datasets/{_REPO}\.git/info/lfs/objects/batch",
    "put": r"PUT /storage/(?P<oid>\w+)",
    "xet_token": rf"GET {_API}/xet-write-token/main",
    "commit": rf"POST {_API}/commit/main",
    "tag": rf"POST {_API}/tag/(?P<revision>[^/]+)",
}
_WRITES = {"create", "settings", "auth_check", "preupload", "batch", "xet_token", "commit", "tag"}


@dataclass
class Limits:
    entries_per_folder: int = 10_000
    files_per_repo: int = 100_000
    files_per_commit: int = 100
    commits_per_hour: int = 128
    entries_per_page: int = 1_000
    licenses: tuple[str, ...] = ("apache-2.0", "cc-by-4.0", "mit", "odc-by", "other")


class Hub:
    def __init__(self, url):
        self.url = url
        self.limits = Limits()
        self.repos: dict[str, Repo] = {}
        self.objects: dict[str, bytes] = {}
        self.uploads: list[str] = []
        """The SHA-256 of each large file received, repeats included."""
        self.xet_store = None
        """The address of the storage that hf_xet is sent to."""
        self.waits: list[float] = []
        self._commit_times: list[float] = []

    def create(self, name, files=None, private=True):
        repo = self.repos[name] = Repo(private)
        repo.append({".gitattributes": Blob(b"*.parquet filter=lfs diff=lfs merge=lfs -text\n")})
        if files:
            repo.push(files)
        return repo

    def state(self):
        """A snapshot to compare, to show that an operation changed nothing."""
        repos = {
            name: (r.private, r.gated, list(r.commits), dict(r.tags))
            for name, r in self.repos.items()
        }
        return repos, list(self.uploads)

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
        minute = list(repo.commits).index(sha)
        modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(1_800_000_000 + 60 * minute))
        about = {"private": repo.private, "gated": repo.gated, "lastModified": modified}
        return {"id": request.name, "sha": sha, "siblings": siblings, **about}

    def _settings(self, request):
        request.repo.gated = json.loads(request.body)["gated"]
        return {}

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
        """Store an upload without verifying its hash, so that pretok must send the right bytes."""
        self.objects[oid] = request.body
        self.uploads.append(oid)
        return {}

    def _xet_token(self, request):
        return {"casUrl": self.xet_store, "accessToken": "xet", "exp": int(time.time()) + 3600}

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
