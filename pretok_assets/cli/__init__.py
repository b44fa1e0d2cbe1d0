"""The `pretok` command. Each command imports what it needs, so that `--help` is instant."""

import gc
import os
import sys

from pretok_assets.cli.commands import app
from pretok_assets.errors import PretokError, explaining_os_errors


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with explaining_os_errors():
            app(prog_name="pretok")
    except PretokError as error:
        from pretok_assets.dataset.text import printable

        print(printable(str(error)), file=sys.stderr)
        sys.exit(error.exit_code)


def run() -> None:
    """Run `main` as the process's entry point, with less garbage collection.

    Scanning the libraries' million objects would cost half a second on import, and again at exit.
    """
    gc.set_threshold(100_000)
    # NumPy would start a thread for each core, and pretok has no large matrix to multiply.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # On import, transformers would warn that PyTorch is missing, which pretok does not need.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        main()
    finally:
        gc.freeze()
