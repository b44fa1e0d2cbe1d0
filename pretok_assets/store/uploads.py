"""Upload a unit's small files in the background, so that the unit need not wait for each one."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from pretok_assets.store.files import Store

_SMALL_BYTES, _AT_ONCE = 2**23, 4


@dataclass(frozen=True)
class Uploads(Store):
    """A store whose new files may not be in place, or have a stamp, until `finish` is called."""

    _pending: deque[tuple[str, Future[str]]] = field(default_factory=deque, compare=False)
    _stamps: dict[str, str] = field(default_factory=dict, compare=False)

    def finish(self, leaving: int = 0) -> dict[str, str]:
        """Wait until only `leaving` uploads are pending, and return the finished files' stamps."""
        while len(self._pending) > leaving:
            name, upload = self._pending.popleft()
            self._stamps[name] = upload.result()
        return self._stamps

    def _put(self, partial: Path, name: str) -> str:
        if self.is_local or partial.stat().st_size > _SMALL_BYTES:
            return super()._put(partial, name)
        self.finish(leaving=_AT_ONCE - 1)
        thread, own = ThreadPoolExecutor(1), partial.replace(partial.with_name(f".{partial.name}"))
        self._pending.append((name, upload := thread.submit(super()._put, own, name)))
        upload.add_done_callback(lambda _: own.unlink())
        thread.shutdown(wait=False)
        return ""
