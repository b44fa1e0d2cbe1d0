"""The software that can change the data or a check's verdict."""

import hashlib
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_LIBRARIES = (
    *("duckdb", "fastokens", "jinja2", "msgspec", "numpy", "pyarrow"),
    *("sentencepiece", "tokenizers", "transformers", "warcio"),
)


@cache
def software() -> dict[str, str]:
    """Versions by name. pretok's includes a hash of its code, since checkouts share a version."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return {
        "pretok": f"{_version('pretok')} (code {digest.hexdigest()[:8]})",
        "Python": "{}.{}".format(*sys.version_info),  # whose Unicode tables say what a word is
        **{name: _version(name) for name in _LIBRARIES},
    }


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"
