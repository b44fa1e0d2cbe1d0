"""Write files so that a power cut cannot undo or damage them once the write has returned.

What is published is written this way. The stages are not, since they can be made again, and their
checksums show any damage. An object store needs none of this: it answers once an object is safe.
"""

import errno
import os
from pathlib import Path

from pretok_assets.store.files import Store


class DurableStore(Store):
    def _put(self, partial: Path, name: str) -> str:
        if not self.is_local:
            return super()._put(partial, name)
        with self._naming("write", name):
            sync(partial)
        stamp = super()._put(partial, name)
        with self._naming("write", name):
            for folder in Path(name).parents:  # any of them may be new
                sync(Path(self.url, folder))
        return stamp


def sync(path: Path) -> None:
    """Wait until a file's bytes, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # which some network file systems answer for a folder
            raise
    finally:
        os.close(descriptor)
