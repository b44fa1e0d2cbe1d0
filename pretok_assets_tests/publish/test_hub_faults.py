"""Publishing while the network, the Hub, other people or the store get in the way."""

import hashlib
import os
import tracemalloc
from pathlib import Path

import pytest

from pretok_assets.publish.hub import calls, contents
from pretok_assets.publish.hub.contents import Outgoing
from pretok_assets.store.dataset import CARD, MANIFEST, PLACEHOLDER_CARD, data_path, report_path
from pretok_assets.store.files import Store
from pretok_assets_tests.publish.hub_repos import Refusal
from pretok_assets_tests.publish.hub_routes import TOKEN
from pretok_assets_tests.publish.hub_stand_in import HangUp, Silence
from pretok_assets_tests.publish.test_hub import (
    REPO,
    A,
    B,
    C,
    checksums_of,
    files_of,
    hub,
    on_main,
    refusal,
    release,
    seal,
)

__all__ = ["hub"]


def test_250_files_and_one_429_take_few_commits_and_wait_as_told(hub, tmp_path):
    folder, notes = seal(tmp_path, A, files=250), []
    hub.limits.entries_per_page = 100
    hub.inject("commit", Refusal(429, headers={"Retry-After": 37}), skip=2)
    assert release(folder, note=notes.append).commits == 5
    assert hub.waits == [38]
    assert [note.split(":")[0] for note in notes] == [f"Waiting 38 s to commit to {REPO}"]
    assert on_main(hub) == files_of(folder)
    assert len(hub.uploads) == 251


def test_the_hourly_limit_on_commits_is_waited_out(hub, tmp_path):
    hub.limits.commits_per_hour = 2
    release(folder := seal(tmp_path, A))
    assert hub.waits == [3601]
    assert on_main(hub) == files_of(folder)


def test_a_429_that_names_no_time_is_given_an_hour(hub, tmp_path):
    hub.inject("commit", Refusal(429), times=100)
    assert "finished work is kept" in refusal(seal(tmp_path, A))
    assert sum(hub.waits) > 3600


@pytest.mark.parametrize("fault", [Refusal(502), HangUp()], ids=["502", "hang-up"])
def test_any_request_may_fail_once_before_or_after_its_work(hub, tmp_path, fault):
    routes = "auth_check whoami validate info create refs tree resolve preupload batch put tag"
    for route in routes.split():
        hub.inject(route, fault)
        hub.inject(route, fault, skip=1, after=True)
    done = release(folder := seal(tmp_path, A))
    assert on_main(hub) == files_of(folder)
    assert hub.repos[REPO].tags == {done.tag: done.commit}


@pytest.mark.parametrize("after", [False, True], ids=["lost request", "lost reply"])
@pytest.mark.parametrize("skip", range(3), ids=["upload", "switch", "removal"])
def test_a_commit_that_fails_lands_exactly_once(hub, tmp_path, skip, after):
    release(seal(tmp_path, A))
    before = len(hub.repos[REPO].commits)
    hub.inject("commit", Refusal(504), skip=skip, after=after)
    done = release(folder := seal(tmp_path, B))
    assert len(hub.repos[REPO].commits) - before == done.commits == 3
    assert on_main(hub) == files_of(folder)


def test_a_hub_that_falls_silent_is_asked_again(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SILENCE_SECONDS", 0.5)
    hub.inject("commit", Silence(), skip=1, after=True)
    hub.inject("tree", Silence())
    release(folder := seal(tmp_path, A))
    assert len(hub.repos[REPO].commits) == 4
    assert on_main(hub) == files_of(folder)


def test_a_file_is_sent_whole_after_the_client_has_given_up_on_it(hub, tmp_path):
    hub.inject("put", Refusal(503), times=30)
    release(folder := seal(tmp_path, A))
    assert on_main(hub) == files_of(folder)


def test_a_stopped_release_resumes_without_sending_a_file_again(hub, tmp_path):
    folder = seal(tmp_path, A, files=30)
    hub.inject("put", Refusal(403), skip=24)
    assert "403" in refusal(folder)
    assert on_main(hub) == {CARD: PLACEHOLDER_CARD.encode()}
    release(folder)
    assert on_main(hub) == files_of(folder)
    assert len(hub.uploads) == 31


def test_a_release_stopped_before_its_tag_is_tagged_by_the_next_run(hub, tmp_path):
    hub.inject("tag", Refusal(403))
    folder = seal(tmp_path, A)
    assert "Could not tag" in refusal(folder)
    done = release(folder)
    assert (done.commits, hub.repos[REPO].tags) == (0, {done.tag: done.commit})


def test_a_tag_that_points_elsewhere_is_reported(hub, tmp_path):
    repo, folder = hub.create(REPO), seal(tmp_path, A)
    repo.tags[release(folder, dry_run=True).tag] = repo.head
    assert "points at other files" in refusal(folder)


def test_a_secret_that_the_hub_echoes_reaches_no_message(hub, tmp_path):
    notes = []
    hub.inject("commit", Refusal(500, f"Bearer {TOKEN} at http://u:secret@h/p?sig=secret"), times=9)
    said = refusal(seal(tmp_path, A), note=notes.append) + "".join(notes)
    assert said.count("500 (Bearer ***") == 9
    assert "secret" not in said


@pytest.mark.parametrize("path", [data_path(B, "train", 1), report_path(B), CARD, MANIFEST])
@pytest.mark.parametrize("harm", [Path.unlink, lambda p: p.write_bytes(p.read_bytes()[::-1])])
def test_a_file_altered_after_the_gate_is_never_switched_to(hub, tmp_path, path, harm):
    release(old := seal(tmp_path, A))
    new = seal(tmp_path, B)
    verified = checksums_of(new)
    harm(Path(new.path(path)))
    assert path in refusal(new, verified=verified)
    assert on_main(hub) == files_of(old)


@pytest.mark.parametrize("path", [data_path(B, "train", 1), report_path(B)])
def test_a_file_altered_between_hashing_and_sending_is_not_sent(hub, tmp_path, path):
    release(old := seal(tmp_path, A))
    new = seal(tmp_path, B)
    hub.inject("batch", lambda: new.write(path, new.read(path)[::-1]))
    assert f"{path} is missing or damaged" in refusal(new)
    assert on_main(hub) == files_of(old)
    assert all(hashlib.sha256(body).hexdigest() == oid for oid, body in hub.objects.items())


def test_a_file_that_the_hub_garbles_is_never_switched_to(hub, tmp_path):
    release(old := seal(tmp_path, A))

    def garble():
        hub.objects[hub.uploads[-1]] = hub.objects[hub.uploads[-1]][::-1]

    hub.inject("put", garble, after=True)
    assert "right checksum" in refusal(seal(tmp_path, B))
    assert on_main(hub)[CARD] == old.read(CARD)


def test_a_file_that_the_hub_ignores_is_named(hub, tmp_path):
    hub.create(REPO, {".gitignore": b"*.html"})
    assert f"{report_path(A)} was sent" in refusal(seal(tmp_path, A))
    assert on_main(hub)[CARD] == PLACEHOLDER_CARD.encode()


@pytest.mark.parametrize("skip", range(3), ids=["upload", "switch", "removal"])
def test_a_strangers_commit_during_a_release_is_kept(hub, tmp_path, skip):
    release(seal(tmp_path, A))
    theirs = {f"data/{A}/notes.txt": b"theirs"}
    hub.inject("commit", lambda: hub.repos[REPO].push(theirs), skip=skip)
    assert release(folder := seal(tmp_path, B)).commits == 3
    assert on_main(hub) == files_of(folder) | theirs


def test_a_file_deleted_just_before_the_switch_is_put_back_first(hub, tmp_path):
    repo, folder = hub.create(REPO), seal(tmp_path, A)
    hub.inject("commit", lambda: repo.push({data_path(A, "train", 0): None}), skip=2)
    release(folder)
    assert on_main(hub) == files_of(folder)
    assert repo.files(list(repo.commits)[-2])[CARD] == PLACEHOLDER_CARD.encode()


@pytest.mark.parametrize("skip", range(3), ids=["upload", "switch", "removal"])
def test_a_release_gives_way_to_one_that_switches_meanwhile(hub, tmp_path, skip):
    release(seal(tmp_path, A))
    rival = files_of(seal(tmp_path, C))
    hub.inject("commit", lambda: hub.repos[REPO].push(rival), skip=skip)
    assert "Someone else changed README.md" in refusal(seal(tmp_path, B))
    assert on_main(hub).items() >= rival.items()


def test_a_repository_that_never_rests_is_given_up_on(hub, tmp_path):
    repo = hub.create(REPO)
    hub.inject("commit", lambda: repo.push({"log": repo.head.encode()}), times=100)
    assert "keeps committing" in refusal(seal(tmp_path, A))


def test_files_waiting_for_their_commit_hold_no_memory_and_no_descriptor(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "BLOCK_BYTES", 300_000)
    folder, content = Store.at(tmp_path), os.urandom(4_000_000)
    stored = folder.write("large", content, "sha256")
    file = Outgoing(stored.path, stored.size, stored.checksum, folder)
    descriptors = len(os.listdir("/dev/fd"))
    file.addition()
    tracemalloc.start()
    additions = [file.addition() for _ in range(20)]
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 300_000
    assert peak < len(content)
    assert len(os.listdir("/dev/fd")) <= descriptors
    with additions[0].as_file() as reader:
        reader.seek(299_990)
        assert reader.read(700_000) == content[299_990:999_990]
