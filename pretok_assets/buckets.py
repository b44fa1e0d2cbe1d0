"""The one way to open a bucket. It needs only fsspec, since a trainer may have no more.

Where S3's driver finds no credentials, the bucket is read anonymously, as a public one allows.
"""

from functools import cache
from typing import Any

import fsspec

NO_CREDENTIALS = (
    "No AWS credentials were found, so the request was anonymous. Unless the bucket is public, "
    "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
)


def connect(url: str, **options: Any) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system and the path within it. `options` go to the driver."""
    fs, path = fsspec.url_to_fs(url, **options)
    if is_s3(fs) and not _can_sign(fs, id(fs), path.partition("/")[0]):
        fs, path = fsspec.url_to_fs(url, **{**options, "anon": True})
    return fs, path


def is_s3(fs: fsspec.AbstractFileSystem) -> bool:
    return isinstance(fs.protocol, tuple) and "s3" in fs.protocol


def is_anonymous(fs: fsspec.AbstractFileSystem) -> bool:
    """Whether S3 is used without credentials. If so, report a refusal with `NO_CREDENTIALS`."""
    return is_s3(fs) and bool(fs.anon)


@cache
def _can_sign(fs: fsspec.AbstractFileSystem, instance: int, bucket: str) -> bool:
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
