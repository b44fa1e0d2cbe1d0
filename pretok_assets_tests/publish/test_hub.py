"""Publishing small hand-made dataset folders with the real client, to the stand-in."""

import hashlib
import io
import json
import traceback
from dataclasses import replace

import datasets
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretok_assets.errors import PretokError
from pretok_assets.publish.hub import publish
from pretok_assets.publish.hub.access import require_access
from pretok_assets.recipe import Release
from pretok_assets.store import dataset
from pretok_assets.store.dataset import CARD, MANIFEST, data_path, report_path
from pretok_assets.store.files import Store
from pretok_assets.store.sealed import DatasetManifest
from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.hub_routes import READ_TOKEN, TOKEN
from pretok_assets_tests.publish.hub_stand_in import HubStandIn

REPO = "ada/toy"
A, B, C = "a" * 16, "b" * 16, "c" * 16


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HubStandIn() as hub:
        hub.connect(monkeypatch, tmp_path)
        yield hub


def rows_of(build, files):
    """File n of a build holds one row: the build's digit, then n."""
    return [[int(build[0], 16), number] for number in range(files)]


def seal(tmp_path, build, files=3, shards=1, words="", licence="mit", **more_metadata):
    folder = Store.at(tmp_path / f"{build}-{files}{words}")

    def write(path, content):
        stored = folder.write(path, content, "sha256")
        return {"path": path, "size": stored.size, "sha256": stored.checksum}

    def write_row(number, row):
        table, content = pa.table({"input_ids": [row], "idx": [number]}), io.BytesIO()
        pq.write_table(table, content)
        return write(data_path(build, "train", number), content.getvalue())

    counts = {"rows": 1, "shard": 0}
    rows = [write_row(n, row) | counts for n, row in enumerate(rows_of(build, files))]
    paths = [dataset.provenance_path(build, "train", shard) for shard in range(shards)]
    provenance = [write(path, path.encode()) | counts for path in paths]
    special_ids = dict.fromkeys(["eos_id", "bos_id", "pad_id"])
    manifest = DatasetManifest(
        format_version=1,
        build=build,
        versions={},
        recipe={"card": {"description": words}},
        tokenizer={"name": "toy", "sha256": "", "vocab_size": 16, **special_ids},
        row_length=2,
        columns=["input_ids", "idx"],
        ledger={"documents": {}, "tokens": {}, "rows": {}, "sources": {}},
        checks=[],
        splits={"train": {"rows": files, "files": rows, "provenance": provenance}},
        other_files=[
            write(dataset.tokenizer_path(build, "tokenizer.json"), b"{}"),
            write(report_path(build), f"<p>{words}</p>".encode()),
        ],
    )
    for path in (MANIFEST, dataset.manifest_path(build)):
        write(path, manifest.model_dump_json().encode())
    data_files = [{"split": "train", "path": dataset.data_pattern(build, "train")}]
    metadata = {
        "license": licence,
        "configs": [{"config_name": "default", "data_files": data_files}],
        **more_metadata,
    }
    write(CARD, f"---\n{json.dumps(metadata)}\n---\n{dataset.CARD_MARK}\n{words}\n".encode())
    return folder


def checksums_of(folder):
    """Stands in for the gate."""
    return {hashlib.sha256(folder.read(path)).hexdigest() for path in (CARD, MANIFEST)}


def release(folder, repo=REPO, private=True, gated=False, verified=None, **options):
    quiet = {"progress": lambda *_: None, "note": lambda _: None}
    settings = Release(repo=repo, private=private, gated=gated)
    verified = verified or checksums_of(folder)
    return publish(folder, settings, verified=verified, **quiet | options)


def refusal(folder, **options):
    """The error with all that is chained to it, as Dagster would record it."""
    with pytest.raises(PretokError) as caught:
        release(folder, **options)
    error, lines = caught.value, []
    while error:
        lines += traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__
    message = "".join(lines)
    assert TOKEN not in message
    assert folder.url not in message
    return message


def load(revision=None, streaming=True):
    rows = datasets.load_dataset(REPO, split="train", revision=revision, streaming=streaming)
    return [row["input_ids"] for row in rows]


def files_of(folder):
    return {name: folder.read(name) for name in folder.listing("")}


def on_main(hub):
    files = hub.repos[REPO].files()
    del files[".gitattributes"]
    return files


def test_the_hub_mirrors_the_folder_and_reads_back(hub, tmp_path):
    folder, ticks = seal(tmp_path, A), []
    done = release(folder, progress=lambda *tick: ticks.append(tick))
    assert on_main(hub) == files_of(folder)
    assert hub.repos[REPO].tags == {done.tag: done.commit}
    assert (done.url, done.deleted, done.commits) == (f"{hub.url}/datasets/{REPO}", (), 3)
    assert sorted(done.added) == sorted(files_of(folder))
    assert ticks == [("upload", 7, 9), ("upload", 9, 9)]
    assert load() == load(streaming=False) == rows_of(A, 3)
    assert Store.at(f"hf://datasets/{REPO}").read(MANIFEST) == folder.read(MANIFEST)
    with fsspec.open(f"hf://datasets/{REPO}@{done.tag}/{data_path(A, 'train', 2)}") as file:
        assert pq.read_table(file)["idx"].to_pylist() == [2]


def test_every_commit_shows_a_whole_release_or_an_error(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("pretok_assets.publish.hub.plan.FILES_PER_COMMIT", 5)
    old, new = release(seal(tmp_path, A, files=5)), release(seal(tmp_path, B, files=3))

    def seen(commit):
        try:
            return load(commit)
        except FileNotFoundError:
            return None

    views = [seen(commit) for commit in hub.repos[REPO].commits]
    assert views == [None] * 4 + [rows_of(A, 5)] * 3 + [rows_of(B, 3)] * 2
    assert load(old.tag) == load(old.tag, streaming=False) == rows_of(A, 5)
    assert load(new.tag, streaming=False) == rows_of(B, 3)


def test_three_files_over_five_leave_three_and_a_strangers_files(hub, tmp_path):
    old, new = seal(tmp_path, A, files=5), seal(tmp_path, B, files=3)
    release(old)
    names = ["LICENSE", "data/notes.csv", f"data/{A}/notes.txt", f"data/{A}/train/000/mine.parquet"]
    theirs = dict.fromkeys(names, b"theirs")
    hub.repos[REPO].push(theirs)
    done = release(new)
    assert on_main(hub) == files_of(new) | theirs
    assert set(done.deleted) == files_of(old).keys() - {CARD, MANIFEST}


@pytest.mark.slow
def test_ten_thousand_files_come_and_go_within_the_limits_of_one_hour(hub, tmp_path):
    folder = seal(tmp_path, A, files=10_000, shards=200)
    files = files_of(folder)
    # The limits count commits and paths, so the test is spared 10,000 transfers.
    hub.objects |= {hashlib.sha256(content).hexdigest(): content for content in files.values()}
    assert release(folder).commits == 105
    assert on_main(hub) == files
    replaced = release(seal(tmp_path, B))
    assert (replaced.commits, len(replaced.deleted), hub.waits) == (3, 10_203, [])


def test_the_same_release_again_changes_nothing(hub, tmp_path):
    folder = seal(tmp_path, A)
    first, before = release(folder), hub.state()
    assert release(folder) == replace(first, added=(), commits=0)
    assert hub.state() == before


def test_new_words_for_the_same_build_are_one_commit_with_its_own_tag(hub, tmp_path):
    plain, worded = seal(tmp_path, A), seal(tmp_path, A, words="better")
    first, second = release(plain), release(worded)
    changed = {CARD, MANIFEST, report_path(A), dataset.manifest_path(A)}
    assert (second.commits, set(second.added)) == (1, changed)
    assert hub.repos[REPO].tags == {first.tag: first.commit, second.tag: second.commit}
    assert on_main(hub) == files_of(worded)


def test_going_back_to_an_earlier_build_sends_no_data_and_moves_no_tag(hub, tmp_path):
    earlier = seal(tmp_path, A)
    first = release(earlier)
    release(seal(tmp_path, B))
    sent = list(hub.uploads)
    again = release(earlier)
    assert on_main(hub) == files_of(earlier)
    assert (hub.uploads, again.tag) == (sent, first.tag)
    assert hub.repos[REPO].tags[first.tag] == first.commit != again.commit


def test_leftovers_of_an_interrupted_build_leave_with_the_next_release(hub, tmp_path):
    hub.inject("commit", Refusal(403), skip=2)
    assert "403" in refusal(seal(tmp_path, A))
    assert data_path(A, "train", 0) in on_main(hub)
    release(folder := seal(tmp_path, B))
    assert on_main(hub) == files_of(folder)


@pytest.mark.parametrize("files_per_commit", [100, 3])
def test_a_release_damaged_on_the_hub_is_mended(hub, tmp_path, monkeypatch, files_per_commit):
    monkeypatch.setattr("pretok_assets.publish.hub.plan.FILES_PER_COMMIT", files_per_commit)
    hub.limits.files_per_commit = files_per_commit
    release(folder := seal(tmp_path, A))
    repo, (first, second, extra) = hub.repos[REPO], (data_path(A, "train", n) for n in (0, 1, 7))
    repo.push({first: folder.read(first)[::-1], second: None, extra: b"surplus"})
    damaged = len(repo.commits)
    release(folder)
    assert on_main(hub) == files_of(folder)
    for commit in list(repo.commits)[damaged:-1]:
        assert repo.files(commit)[CARD].decode() == dataset.PLACEHOLDER_CARD


def test_a_dry_run_foretells_the_release_and_changes_nothing(hub, tmp_path):
    for folder in (seal(tmp_path, A), seal(tmp_path, B)):
        before = hub.state()
        foretold = release(folder, dry_run=True)
        assert hub.state() == before
        assert foretold == replace(release(folder), commit=None)


@pytest.mark.parametrize("token", ["", READ_TOKEN])
def test_a_dry_run_needs_no_right_to_write_but_says_so(hub, tmp_path, monkeypatch, token):
    release(folder := seal(tmp_path, A), private=False)
    monkeypatch.setenv("HF_TOKEN", token)
    notes = []
    assert release(folder, private=False, dry_run=True, note=notes.append).added == ()
    assert ["hf auth login" in note for note in notes] == [True]


@pytest.mark.parametrize("path", [CARD, MANIFEST, f"data/{A}/train/extra/rows.parquet"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_strangers_file_is_neither_overwritten_nor_served(hub, tmp_path, path, dry_run):
    hub.create(REPO, {path: b"theirs"})
    before = hub.state()
    assert path in refusal(seal(tmp_path, A), dry_run=dry_run)
    assert hub.state() == before


def test_a_card_that_the_hub_rejects_stops_the_release_before_it_starts(hub, tmp_path):
    assert '"license" must be' in refusal(seal(tmp_path, A, licence="mine"))
    assert not hub.repos


@pytest.mark.parametrize(
    ("token", "repo", "exists", "expected"),
    [
        ("", REPO, False, "needs a Hugging Face token"),
        (TOKEN + "x", REPO, True, "wrong or expired"),
        (TOKEN + "\u200b", REPO, False, "characters that no token has"),
        (READ_TOKEN, REPO, False, "may not write to ada/toy"),
        (READ_TOKEN, REPO, True, "may not write to ada/toy"),
        (TOKEN, "bob/toy", False, "may not write to bob/toy"),
        (TOKEN, "bob/toy", True, "may not write to bob/toy"),
        (TOKEN, "ada/a--b", False, "Cannot have -- or .."),
    ],
)
def test_missing_access_is_found_without_a_write(
    hub, tmp_path, monkeypatch, token, repo, exists, expected
):
    if exists:
        hub.create(repo)
    before = hub.state()
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(PretokError, match=expected):
        require_access(Release(repo=repo))
    assert expected in refusal(seal(tmp_path, A), repo=repo)
    assert hub.state() == before


def test_the_token_of_a_login_is_enough_and_asking_creates_nothing(hub, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    Store.at(tmp_path).write("hf-home/token", TOKEN.encode())
    require_access(Release(repo=REPO))
    assert not hub.repos
    assert release(seal(tmp_path, A)).commits == 3
