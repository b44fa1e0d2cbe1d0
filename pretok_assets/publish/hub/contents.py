"""What a release sends: the files of one manifest, and no other bytes.

The client reads a file twice, to hash it and then to send it, and sends the first reading's hash
with the second reading's bytes. So the first reading is checked against the manifest, and each
block of the second against the first.
Cost: one block of memory for each file in flight.
"""

import hashlib
import io
from collections.abc import Collection
from dataclasses import dataclass

import xxhash
from huggingface_hub import CommitOperationAdd, RepoFile

from pretok_assets.errors import PretokError
from pretok_assets.store.dataset import CARD, MANIFEST, manifest_path
from pretok_assets.store.files import DamagedFileError, Store
from pretok_assets.store.sealed import DatasetManifest

BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Outgoing:
    path: str
    size: int
    sha256: str
    origin: Store | bytes

    @classmethod
    def of(cls, path: str, content: bytes) -> "Outgoing":
        return cls(path, len(content), hashlib.sha256(content).hexdigest(), content)

    def addition(self) -> CommitOperationAdd:
        origin = self.origin
        addition = CommitOperationAdd(
            self.path,
            origin if isinstance(origin, bytes) else _VerifyingReader(origin, self),  # type: ignore[arg-type]
        )
        if addition.upload_info.sha256.hex() != self.sha256:
            raise DamagedFileError(self.path)
        return addition

    def matches(self, remote: RepoFile | None) -> bool:
        """Whether the Hub has this content, by a large file's SHA-256 or a small one's Git hash."""
        if remote is None or remote.size != self.size:
            return False
        if remote.lfs:
            return remote.lfs.sha256 == self.sha256
        digest = hashlib.new("sha256" if len(remote.blob_id) == 64 else "sha1")
        with self.addition().as_file() as file:
            digest.update(b"blob %d\0" % self.size + file.read())
        return digest.hexdigest() == remote.blob_id


@dataclass(frozen=True)
class Contents:
    build: str
    card: Outgoing
    card_text: str
    manifest: Outgoing
    data: tuple[Outgoing, ...]

    @classmethod
    def read(cls, folder: Store, verified: Collection[str]) -> "Contents":
        """The card and the manifest must have checksums that the gate verified."""
        listing, card = (_read_verified(folder, path, verified) for path in (MANIFEST, CARD))
        manifest = DatasetManifest.model_validate_json(listing)
        data = (Outgoing(f.path, f.size, f.sha256, folder) for f in manifest.listed_files())
        return cls(
            build=manifest.build,
            card=Outgoing.of(CARD, card),
            card_text=card.decode(),
            manifest=Outgoing.of(MANIFEST, listing),
            data=(*data, Outgoing.of(manifest_path(manifest.build), listing)),
        )

    @property
    def files(self) -> tuple[Outgoing, ...]:
        return (*self.data, self.manifest, self.card)

    @property
    def tag(self) -> str:
        """The release's tag: the build, and a hash of the card and the manifest.

        Tags never move, and one build can be released again with another description or thresholds.
        """
        edition = hashlib.sha256(f"{self.card.sha256} {self.manifest.sha256}".encode())
        return f"{self.build}-{edition.hexdigest()[:8]}"


class _VerifyingReader(io.BufferedIOBase):
    """Gives the same bytes on every reading, or fails. It keeps no file open."""

    def __init__(self, folder: Store, file: Outgoing) -> None:
        self._folder, self._file = folder, file
        self._digests: dict[int, bytes] = {}
        self._position = 0
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position != self._position:
            self._position, self._rest = position, memoryview(b"")
        return position

    def read(self, size: int | None = -1, /) -> bytes:
        left = self._file.size - self._position
        wanted = left if size is None or size < 0 else min(size, left)
        parts = []
        while wanted > 0:
            rest = self._rest or self._fetch()
            parts.append(rest[:wanted])
            # Even an empty slice would keep its block alive.
            self._rest = rest[wanted:] or memoryview(b"")
            self._position += len(parts[-1])
            wanted -= len(parts[-1])
        return b"".join(parts)

    def _fetch(self) -> memoryview:
        start = self._position - self._position % BLOCK_BYTES
        stop = min(start + BLOCK_BYTES, self._file.size)
        block = _read(self._folder, self._file.path, start, stop)
        digest = xxhash.xxh3_128_digest(block)
        if len(block) != stop - start or self._digests.setdefault(start, digest) != digest:
            raise DamagedFileError(self._file.path)
        return memoryview(block)[self._position - start :]


def _read(folder: Store, path: str, start: int | None = None, stop: int | None = None) -> bytes:
    """The store's own errors name absolute paths. Raising outside the `except` block keeps them out
    of the chain that Dagster records."""
    try:
        return folder.read(path, start, stop)
    except FileNotFoundError:
        failure: PretokError = DamagedFileError(path)
    except OSError as error:
        reason = error.strerror or type(error).__name__
        failure = PretokError(f"Cannot read {path} from the store: {reason}.")
    raise failure


def _read_verified(folder: Store, path: str, verified: Collection[str]) -> bytes:
    content = _read(folder, path)
    if hashlib.sha256(content).hexdigest() not in verified:
        raise DamagedFileError(path)
    return content
