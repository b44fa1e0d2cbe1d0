"""The lock of a store on S3: one object, which its owner rewrites as a heartbeat.

Every write is conditional on the version last seen. Another run may take a lease that has not
changed for `LEASE_SECONDS`. By then the owner's own clock has expired it, so no two clocks are
compared. A lease is released by emptying it, since MinIO ignores `If-Match` on a delete.
Cost: after a kill, the next run waits `LEASE_SECONDS`.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

from pretok_assets.errors import PretokError
from pretok_assets.store.files import Store

HEARTBEAT_SECONDS = 10.0
LEASE_SECONDS = 30.0
_POLLS_PER_HEARTBEAT = 5
_ANSWER_SECONDS = 10
_UNANSWERED = "the server did not answer"
_REFUSALS = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class LostLockError(PretokError):
    """Another run may be writing to the store, so this one must not."""


class _Seen(NamedTuple):
    version: str | None = None
    """The object's ETag, or None if it does not exist."""
    is_free: bool = True
    owner: str | None = None


class Lease:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._owner = store, name, uuid.uuid4().hex
        self._version: str | None = None
        self._writing = threading.Lock()
        self._expires = 0.0
        self._lost = self._fault = ""

    @contextmanager
    def held(self, on_wait: Callable[[], None]) -> Iterator[None]:
        self._take(on_wait)
        released = threading.Event()
        try:
            if self._write(None) or self._write(f'"{uuid.uuid4().hex}"'):
                raise self._cannot_lock("ignores")
            threading.Thread(target=self._beat, args=(released,), daemon=True).start()
            yield
        finally:
            released.set()
            # If the release fails for any reason, the lease simply expires.
            with suppress(Exception), self._writing:
                try:
                    self._rewrite(release=True)
                finally:
                    self._lost = self._lost or "it was released"

    def is_live(self) -> bool:
        """Whether a running process holds the lease.

        Finding out can take `LEASE_SECONDS`, so a dead lease is released to spare the next caller.
        """
        first, deadline = self._look(), _now() + LEASE_SECONDS
        if first.is_free:
            return False
        while _now() < deadline:
            _pause()
            if (seen := self._look()) != first:
                return not seen.is_free
        with suppress(PermissionError):
            return not (self._write(first.version, release=True) or self._look().is_free)
        return False

    def require(self) -> None:
        """Raise if the lease is lost.

        This makes a request only if the lease expired before any heartbeat was tried, as happens
        when the process was suspended or a library held the GIL.
        """
        if _now() > self._expires and not self._fault:
            self._try_to_extend()
        if not self._lost and _now() > self._expires:
            cause = self._fault or _UNANSWERED
            self._lost = f"it could not be renewed for {LEASE_SECONDS:.0f} seconds ({cause})"
        if self._lost:
            raise LostLockError(
                f"This run stopped because it lost its lock on {self._store.url}: {self._lost}.\n"
                "Finished work is kept. Run the same command again."
            )

    def renew(self) -> None:
        """Renew the lease for its full length, and raise unless the server confirms that."""
        self._extend()
        self.require()

    def _extend(self) -> None:
        """Extend the lease, even after expiry: the write fails if anyone has held it since."""
        with self._writing:
            # Set a fault in advance, so that `require` does not block on this request.
            if _now() < self._expires:
                self._fault = self._fault or _UNANSWERED
            if not self._lost and not self._rewrite():
                self._lost = "another run has taken it"
            self._fault = ""

    def _try_to_extend(self) -> None:
        try:
            self._extend()
        except Exception as error:  # whatever the cause, the next heartbeat may still be in time
            self._fault = str(error) or _UNANSWERED

    def _take(self, on_wait: Callable[[], None]) -> None:
        last, since, has_waited = None, _now(), False
        while True:
            asked = _now()
            if (seen := self._look()) != last:
                last, since = seen, _now()
            if seen.is_free or seen.owner == self._owner or asked - since > LEASE_SECONDS:
                if self._write(seen.version):
                    return
                if asked - since > 2 * LEASE_SECONDS:  # and nobody else has written it either
                    raise self._cannot_lock("keeps refusing")
            elif not has_waited:
                has_waited = True
                on_wait()
            _pause()

    def _cannot_lock(self, fault: str) -> PretokError:
        return PretokError(
            f"Cannot lock {self._store.url}: its server {fault} conditional writes (`If-Match` and "
            "`If-None-Match`), which keep two builds apart.\nBuild on disk, or on another server."
        )

    def _beat(self, released: threading.Event) -> None:
        while not (self._lost or released.wait(self._seconds_to_beat())):
            self._try_to_extend()

    def _seconds_to_beat(self) -> float:
        return HEARTBEAT_SECONDS / (_POLLS_PER_HEARTBEAT if self._fault else 1)

    def _rewrite(self, *, release: bool = False) -> bool:
        """Rewrite the lease, and return False if another run has it.

        A refused write does not prove that. The server also refuses a write that collides with
        another request, or that follows one of ours which succeeded without an answer.
        """
        while not self._write(self._version, release=release):
            if (seen := self._look()).owner != self._owner or seen.is_free:
                return False
            if seen.version == self._version:
                if _now() > self._expires:
                    raise TimeoutError(f"{self._store.url} kept refusing a write to its lock")
                _pause()
            self._version = seen.version
        return True

    def _write(self, version: str | None, *, release: bool = False) -> bool:
        sent = _now()
        content = b"" if release else f"{self._owner} {uuid.uuid4().hex}".encode()
        if (written := self._put(content, version)) is not None:
            self._version, self._expires = written, sent + LEASE_SECONDS
        return written is not None

    def _put(self, content: bytes, version: str | None) -> str | None:
        """Write the object if it is at `version`, and return its new version, or else None."""
        conditions = [{"IfNoneMatch": "*"}]
        if version:  # HTTP wants an ETag in its quotes, and Ceph refuses it unless it is bare
            conditions = [{"IfMatch": tag} for tag in dict.fromkeys([version, version.strip('"')])]
        for condition in conditions:
            try:
                body = {"Body": content, "Metadata": {"owner": self._owner}}
                return str(self._call("put_object", **body, **condition)["ETag"])
            except OSError as error:
                # s3fs reports a refusal as EINVAL or EIO, like a real fault, so read S3's own code.
                code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
                if code not in _REFUSALS:
                    raise
        return None

    def _look(self) -> _Seen:
        with suppress(FileNotFoundError):
            found = self._call("head_object")
            metadata = {key.lower(): value for key, value in found["Metadata"].items()}
            return _Seen(found["ETag"], not found["ContentLength"], metadata.get("owner"))
        return _Seen()

    @cached_property
    def _own_s3(self) -> Any:
        """A separate S3 client, so that no heartbeat waits behind the store's requests."""
        shared = self._store.fs
        return type(shared)(**shared.storage_options, skip_instance_cache=True)

    def _call(self, method: str, **arguments: Any) -> Any:
        fs = self._own_s3
        bucket, key, _ = fs.split_path(self._store.path(self._name))
        try:
            return fs.call_s3(method, Bucket=bucket, Key=key, timeout=_ANSWER_SECONDS, **arguments)
        except TimeoutError:
            raise TimeoutError(f"{self._store.url} did not answer a request for its lock") from None


def _pause() -> None:
    time.sleep(HEARTBEAT_SECONDS / _POLLS_PER_HEARTBEAT)


def _now() -> float:
    """A monotonic clock that, unlike `time.monotonic`, keeps running while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
