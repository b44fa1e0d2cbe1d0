"""Build from S3 to S3 on two Dask workers, kill one and then the driver, and compare the dataset
with a local build's: `make bench-survival`.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import PRETOK, build_command, copy_corpus, corpus_parser, measure, write_recipe

from pretok_assets.store.files import Store
from pretok_assets_tests import s3
from pretok_assets_tests.dask_cluster import dask_cluster

SETTINGS = {"split": {"test_fraction": 0.01}}


def parquet_hashes(store: Store) -> dict[str, str]:
    def sha256(name: str) -> str:
        with store.open(name) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {name: sha256(name) for name in store.listing("dataset") if name.endswith(".parquet")}


def wait_for_units(store: Store, stage: str, count: int, build: subprocess.Popen[bytes]) -> None:
    while sum(name.endswith(".json") for name in store.listing(f"stages/{stage}")) < count:
        if build.poll() is not None:
            sys.exit(f"The build ended before {stage} had {count} units.")
        time.sleep(0.5)


def main() -> None:
    args = corpus_parser(__doc__, copies=True).parse_args()

    with (
        tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch,
        s3.minio(work := Path(scratch)) as endpoint,
    ):
        os.environ |= s3.environment(endpoint) | {"XDG_CACHE_HOME": str(work / "cache")}
        bucket = Store(f"s3://{s3.new_bucket(endpoint)}")
        corpus = copy_corpus(args.corpus, args.copies, work)
        bucket.fs.put(str(corpus), bucket.path("corpus"), recursive=True)

        recipe = write_recipe(work, corpus, args.tokenizer, **SETTINGS)
        print(f"The local build took {measure(build_command(recipe, 2))}.", flush=True)
        expected = parquet_hashes(Store.at(work / "out"))
        shutil.rmtree(work / "out")

        sources = [{"name": "corpus", "path": f"{bucket.url}/corpus"}]
        write_recipe(work, corpus, args.tokenizer, sources=sources, **SETTINGS)
        store, start = bucket.child("store"), time.monotonic()
        with dask_cluster(work) as cluster:
            workers, address = cluster.add_workers(2), cluster.address
            command = [*PRETOK, "build", str(recipe), "--out", store.url, "--cluster", address]
            with subprocess.Popen(command) as build:
                for stage, count, name, victim in [
                    ("tokenized", 10, "a worker", workers[0]),
                    ("packed", 3, "the driver", build),
                ]:
                    wait_for_units(store, stage, count, build)
                    victim.kill()
                    print(f"Killed {name} in {stage}, at {time.monotonic() - start:.0f} s.")
            subprocess.run(command, check=True)
        print(f"The build on S3 took {time.monotonic() - start:.0f} s in all.")
        if (found := parquet_hashes(store)) != expected:
            sys.exit(f"These files differ: {sorted(dict(found.items() ^ expected.items()))}")
        print(f"All {len(found)} Parquet files have the local build's bytes.")


if __name__ == "__main__":
    main()
