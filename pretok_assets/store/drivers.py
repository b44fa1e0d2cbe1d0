"""Two things that fsspec's drivers do at too great a cost: upload a file, and list a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from pretok_assets.buckets import is_s3

_PART_BYTES, _PARTS_AT_ONCE = 2**24, 4

Info = dict[str, Any]
"""What fsspec tells of a file."""


def upload(fs: AbstractFileSystem, local: Path, target: str) -> Info:
    """A small file takes one request, and a large one the memory of a few parts."""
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
    """Every file below a folder, without holding them all."""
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
                yield f"{bucket}/{each['Key']}", {"size": each["Size"], "ETag": each["ETag"]}
            if not page.get("IsTruncated"):
                return
            wanted["ContinuationToken"] = page["NextContinuationToken"]
