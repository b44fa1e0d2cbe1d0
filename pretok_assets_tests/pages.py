"""The manual's pages, and a reader who does what one of them says.

A `yaml` or `python` block whose first line is `# NAME` is a file to save. A `sh` block is run, and
a `text` block right after it is what it prints, with `...` for any lines that are left out.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    prose_after: str

    @property
    def file_name(self):
        return (named := re.match(r"# ([\w-]+\.(yaml|py))\n", self.text)) and named[1]


def blocks_of(page):
    parts = FENCED.split(page.read_text(encoding="utf-8"))
    return [Block(*parts[start : start + 3]) for start in range(1, len(parts), 3)]


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


class Reader:
    """Works in `folder` as in a clone of pretok, and stays where a block's `cd` leads."""

    def __init__(self, folder):
        (folder / "examples").symlink_to(ROOT / "examples")
        self.folder, self._place = folder, folder / ".place"

    def run(self, commands):
        """The exit code, and both streams as a terminal would show them."""
        script = f"set -e\ntrap 'pwd > \"$0\"' EXIT\n{commands}"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-c", script, self._place],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        self.folder = Path(self._place.read_text().rstrip("\n"))
        return done.returncode, done.stdout.replace(f"{self.folder}/", "")

    def follow(self, blocks):
        """Yields what the page shows and what was printed, wherever it shows something."""
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            if block.file_name:
                (self.folder / block.file_name).write_text(block.text, encoding="utf-8")
            # PyTorch is not installed here. `make test-interop` runs that example.
            elif block.language == "sh" and "torchrun" not in block.text:
                code, printed = self.run(block.text)
                assert code == ("exits with 1" in block.prose_after), printed
                if following and following.language == "text":
                    yield following.text, printed
