"""Connect to fsspec's drivers, and upload and list more cheaply than their defaults do."""

import os
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import fsspec.asyn
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from pretok_assets import buckets
from pretok_assets.errors import RecipeError

SILENCE_SECONDS, REQUESTS_AT_ONCE = 60, 32
_PART_BYTES, _PARTS_AT_ONCE = 2**24, 4

Info = dict[str, Any]
"""The details that fsspec gives about a file."""

# After a fork, an older fsspec would wait on an event loop that no longer runs.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


@cache
def connect(url: str, process: int) -> tuple[AbstractFileSystem, str]:
    """Connect once per URL and process, since a connection does not survive a fork."""
    if "://" not in url:
        return LocalFileSystem(), url
    try:
        fs, root = buckets.connect(url, use_listings_cache=False, **_options(url))
    except ImportError as error:
        raise RecipeError(f"{error}. For s3://, install pretok with its `s3` extra.") from None
    except ValueError as error:
        raise RecipeError(f"{url}: {error}.") from None
    return fs, root.rstrip("/")


def _options(url: str) -> dict[str, Any]:
    if url.startswith(("s3://", "s3a://")):
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        pool = {"max_pool_connections": REQUESTS_AT_ONCE, **own}
        # With more concurrency, each read of a whole file would ask for its size first.
        return {"max_concurrency": 1, "config_kwargs": pool}
    if not url.startswith(("http://", "https://")):
        return {}
    from aiohttp import ClientTimeout

    # aiohttp's default limits a request's total time, even while data flows. Limit silence instead.
    limits = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    given = (fsspec.config.conf.get(key, {}).get("client_kwargs", {}) for key in ("https", "http"))
    return {"client_kwargs": dict(ChainMap(*given, {"timeout": limits}))}


def upload(fs: AbstractFileSystem, local: Path, target: str) -> Info:
    """Upload a file. On S3 a small one takes one request, and a large one goes in parts."""
    if not buckets.is_s3(fs):
        fs.put_file(str(local), target)
    elif (size := local.stat().st_size) > 2 * _PART_BYTES:
        fs.put_file(str(local), target, chunksize=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
    else:
        bucket, _, key = target.partition("/")
        answer = fs.call_s3("put_object", Bucket=bucket, Key=key, Body=local.read_bytes())
        return {"size": size, "ETag": answer.get("ETag", "")}
    return dict(fs.info(target))


def walk(fs: AbstractFileSystem, folder: str) -> Iterator[tuple[str, Info]]:
    """Yield every file below a folder. On disk and S3 the listing is never held whole."""
    if isinstance(fs, LocalFileSystem) and os.path.isdir(folder):
        return _walk_disk(fs, folder)
    return _walk_s3(fs, folder) if buckets.is_s3(fs) else iter(fs.find(folder, detail=True).items())


def _walk_disk(fs: LocalFileSystem, folder: str) -> Iterator[tuple[str, Info]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk_disk(fs, entry.path)
            else:
                with suppress(FileNotFoundError):  # a running build renames its files
                    yield entry.path, fs.info(entry)


def _walk_s3(fs: AbstractFileSystem, folder: str) -> Iterator[tuple[str, Info]]:
    bucket, _, prefix = f"{folder.rstrip('/')}/".partition("/")
    wanted = {"Bucket": bucket, "Prefix": prefix}
    with suppress(FileNotFoundError):
        while True:
            page = fs.call_s3("list_objects_v2", **wanted)
            for each in page.get("Contents", []):
                yield f"{bucket}/{each['Key']}", {"size": each["Size"], **each}
            if not page.get("IsTruncated"):
                return
            wanted["ContinuationToken"] = page["NextContinuationToken"]
