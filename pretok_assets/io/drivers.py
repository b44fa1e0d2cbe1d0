"""Connect to fsspec's drivers, and upload and list more cheaply than their defaults do.

Where S3's driver finds no credentials, the bucket is read anonymously, as a public one allows.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import fsspec.asyn
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from pretok_assets.errors import PretokError, RecipeError, redacted
from pretok_assets.io.retries import TransientError, is_bad_certificate

NO_CREDENTIALS = (
    "No AWS credentials were found, so the request was anonymous. Unless the bucket is public, "
    "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
)
REQUESTS_AT_ONCE = 32
_PART_BYTES, _PARTS_AT_ONCE = 2**24, 4

Info = dict[str, Any]
"""The details that fsspec gives about a file."""

# After a fork, an older fsspec would wait on an event loop that no longer runs.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


def connect(url: str) -> tuple[AbstractFileSystem, str]:
    """Return the file system and the path within it."""
    options: dict[str, Any] = {"use_listings_cache": False}
    if url.startswith(("s3://", "s3a://")):
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": REQUESTS_AT_ONCE, **own}
        # With more concurrency, each read of a whole file would ask for its size first.
        options["max_concurrency"] = 1
    try:
        fs, path = fsspec.url_to_fs(url, **options)
    except ImportError as error:
        advice = ". Install pretok with its `s3` extra" if url.startswith("s3") else ""
        raise ValueError(f"{error}{advice}") from None
    if is_s3(fs) and not _can_sign(fs, id(fs), path.partition("/")[0]):
        fs, path = fsspec.url_to_fs(url, **options, anon=True)
    return fs, path


@cache
def connect_once(url: str, process: int) -> tuple[AbstractFileSystem, str]:
    """Connect to a folder once per process, since a connection does not survive a fork."""
    if "://" not in url:
        return LocalFileSystem(), url
    try:
        fs, root = connect(url)
    except ValueError as error:
        raise RecipeError(f"{url}: {error}.") from None
    return fs, root.rstrip("/")


def is_s3(fs: AbstractFileSystem) -> bool:
    return isinstance(fs.protocol, tuple) and "s3" in fs.protocol


def is_anonymous(fs: AbstractFileSystem) -> bool:
    """Whether S3 is used without credentials. If so, report a refusal with `NO_CREDENTIALS`."""
    return is_s3(fs) and bool(fs.anon)


@cache
def _can_sign(fs: AbstractFileSystem, instance: int, bucket: str) -> bool:
    """Whether S3's driver has credentials, found by signing a URL, which sends no request.

    `instance` is part of the cache key, because fsspec considers two file systems equal even if
    they found different credentials.
    """
    from botocore.exceptions import NoCredentialsError

    try:
        fs.sign(f"{bucket}/any")
    except NoCredentialsError:
        return False
    return True


def classify(error: Exception) -> Exception:
    """The drivers share no base exception, so any is transient unless the user must mend it."""
    if isinstance(error, PretokError | FileNotFoundError):
        return error
    reason = redacted(str(error) or type(error).__name__).rstrip(".")
    is_lasting = (
        isinstance(error, PermissionError | IsADirectoryError | ImportError | ValueError)
        or getattr(error, "errno", None) == errno.EINVAL
        or "Credential" in type(error).__name__
        or is_bad_certificate(error)
    )
    return OSError(errno.EIO, reason) if is_lasting else TransientError(reason)


def upload(fs: AbstractFileSystem, local: Path, target: str) -> Info:
    """Upload a file. On S3 a small one takes one request, and a large one goes in parts."""
    if not is_s3(fs):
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
    return _walk_s3(fs, folder) if is_s3(fs) else iter(fs.find(folder, detail=True).items())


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
