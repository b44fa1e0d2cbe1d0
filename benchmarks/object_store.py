"""What a store on S3 costs in requests, time and memory, on MinIO: `make bench-s3`."""

import json
import os
import sys
import tempfile
from collections import Counter
from itertools import accumulate, takewhile
from pathlib import Path

from measure import PRETOK, Measured, corpus_parser, measure, print_row, write_recipe
from scaling import reshape, texts_of

from pretok_assets_tests import s3

LATENCY_SECONDS = 0.04
SMALL_BYTES, SMALL_FILES = 15_000_000, 16
UPLOAD = """
import os, sys
from pretok_assets.store.files import Store
with Store(sys.argv[1]).create("large") as sink:
    for _ in range(600):
        sink.write(os.urandom(10**6))
"""


def write_small(corpus: Path, folder: Path) -> Path:
    """Write a small corpus, of about 6M tokens."""
    texts = texts_of(corpus)
    sizes = accumulate(map(len, texts_of(corpus)))
    lines = [json.dumps({"text": next(texts)}) for _ in takewhile(SMALL_BYTES.__gt__, sizes)]
    folder.mkdir()
    for number in range(SMALL_FILES):
        (folder / f"{number}.jsonl").write_text("\n".join(lines[number::SMALL_FILES]))
    return folder


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    with (
        tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch,
        s3.minio(work := Path(scratch)) as endpoint,
        s3.proxy(endpoint, LATENCY_SECONDS) as slow,
    ):
        os.environ |= s3.environment(slow.url) | {"XDG_CACHE_HOME": str(work / "cache")}
        corpora = {
            "6M tokens": write_small(args.corpus, work / "small"),
            "a tenth": reshape(args.corpus, "tenth", work / "tenth"),
        }
        print_row("Corpus", "Tokens", "On disk", "On S3", "x on disk", "Requests", "Again")
        print_row(*["---"] * 7)
        for name, corpus in corpora.items():
            recipe = write_recipe(work, corpus, args.tokenizer)
            build = [*PRETOK, "build", recipe, "--workers", 2, "--json", "--out"]
            local = remote = Measured()
            for _ in range(args.runs):  # in turns, since a machine's speed drifts
                local += measure([*build, work / "out"], work / "out")
                store = f"s3://{s3.new_bucket(endpoint)}/store"
                slow.requests.clear()
                remote += measure([*build, store])
            methods = Counter(request.method for request in slow.requests)
            slow.requests.clear()
            again = f"{measure([*build, store])}, {len(slow.requests):,} requests"
            tokens = json.loads(remote.printed)["ledger"]["tokens"]["train"]
            requests = f"{methods.total():,} ({', '.join(f'{n} {m}' for m, n in methods.items())})"
            ratio = f"{remote.seconds / local.seconds:.1f}"
            print_row(name, f"{tokens:,}", local, remote, ratio, requests, again)
        upload = measure([sys.executable, "-c", UPLOAD, store])
        print(f"Uploading a file of 600 MB took {upload.peak_mb:,.0f} MB of memory.")


if __name__ == "__main__":
    main()
