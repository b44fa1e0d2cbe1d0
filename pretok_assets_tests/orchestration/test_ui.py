"""`pretok ui` in a real browser, against the real webserver and daemon."""

import os
import socket
import sys
from subprocess import PIPE

import psutil
import pytest

from pretok_assets.orchestration.instance import own_home
from pretok_assets.store.files import Store
from pretok_assets.store.lock import lock
from pretok_assets_tests.browser import HOST, PATIENCE_SECONDS, open_browser
from pretok_assets_tests.orchestration.location import (
    EVERY_ROW_OFFENDS,
    failure_of,
    shown_check,
    shown_shards,
    stale_assets,
    units_made,
    write_corpus,
)
from pretok_assets_tests.orchestration.screen import Screen
from pretok_assets_tests.orchestration.server import pretok_ui, serving, until
from pretok_assets_tests.toys import (
    contents_of,
    edited,
    manifest_of,
    pretok,
    quick_build,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.ui
RELEASE = {"repo": "ada/toy"}
CHECKS = "{ assetNodes { assetChecksOrError { ... on AssetChecks { checks { name } } } } }"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def test_clicks_build_the_same_bytes_and_stale_shards_say_so(tmp_path, page, hub):
    recipe, requests = write_corpus(tmp_path, shards=3), []
    page.on("request", lambda request: requests.append(request.url))
    with pretok_ui(recipe, hub, workers=2) as server:
        screen, instance = Screen(page, server), server.instance
        assert screen.materialize("raw_corpus")[0].is_success
        scattered = screen.materialize("sampled_subset", [0, 2], runs=2)
        assert all(run.is_success and "dagster/backfill" in run.tags for run in scattered)
        assert shown_shards(instance, "sampled_subset") == [0, 2]

        (refused,) = screen.materialize("tokenized", [1])
        assert "sampled_subset is missing or stale in shard 1" in failure_of(
            instance, refused.run_id
        )

        assert screen.run_job("build").is_success
        assert pretok("build", recipe, "--out", tmp_path / "direct").returncode == 0
        expected = contents_of(tmp_path / "direct/dataset")
        assert contents_of(tmp_path / "builds/toy/dataset") == expected

        screen.open("/assets/dataset")
        screen.see("input_ids", "ledger", "lengths in web", "EOS per row", "█" * 24)
        screen.see_shards("tokenized", materialized=3, missing=0)

        write_jsonl(tmp_path / "data/0.jsonl", words(5))
        until(lambda: stale_assets(instance, ["dataset"]), "the dataset to show as stale")
        screen.open("/assets/tokenized?view=checks&checkDetail=up_to_date")
        screen.see("Missing or stale in shard", "Press Materialize all")
        screen.see_shards("tokenized", materialized=3, missing=0)
    assert all(url.startswith((server.url, "blob:", "data:")) for url in requests)


def test_the_assets_that_choose_and_mix_run_from_the_ui(tmp_path, page, hub):
    texts = words(40, shortest=60, longest=80)
    write_jsonl(tmp_path / "quiz.jsonl", [texts[0][:50]])
    recipe = write_recipe(
        tmp_path,
        [*texts, edited(texts[1], 1)],
        sample={"near_dedup": 0.8},
        decontaminate=[{"name": "quiz", "path": "quiz.jsonl"}],
        mix=[{"name": "main", "tokens": 800, "weights": {"web": 1}}],
    )
    with pretok_ui(recipe, hub) as server:
        screen = Screen(page, server)
        assert screen.run_job("build").is_success
        for asset in ("near_duplicates", "contamination", "mixed"):
            screen.see_shards(asset, materialized=2, missing=0)
    dropped = manifest_of(tmp_path / "builds/toy/dataset")["ledger"]["documents"]
    assert (dropped["near_duplicate"], dropped["contaminated"]) == (1, 1)


def test_a_failed_check_stops_the_release_and_ctrl_c_stops_everything(tmp_path, page, hub):
    recipe, store = write_corpus(tmp_path, release=RELEASE), tmp_path / "builds/toy"
    assert pretok("build", recipe).returncode == 0
    with pretok_ui(recipe, hub) as server:
        screen, instance = Screen(page, server), server.instance
        assert [run.is_success for run in instance.get_runs()] == [True]

        write_recipe(tmp_path, release=RELEASE, pack={"length": 9}, checks=EVERY_ROW_OFFENDS)
        until(lambda: "no_rows" in str(server.ask(CHECKS)), "the definitions to reload")
        screen.open("/assets/dataset")
        screen.see("Unsynced")

        assert screen.run_job("release").is_failure
        screen.open("/assets/train_test_split?view=checks&checkDetail=no_rows")
        screen.see("should return no rows, and returned 1 row.", "planted")
        (alone,) = screen.materialize("hub_release")
        assert "the check no_rows failed" in failure_of(instance, alone.run_id)
        assert not hub.requests

        with lock(Store.at(store), on_wait=pytest.fail), server.awaiting() as interrupted:
            screen.launch("/assets/raw_corpus")
            until(lambda: is_waiting(instance), "the run to wait for the store")
            assert server.interrupt() == 0
            assert server.processes() == []
        assert not interrupted[0].is_success


def is_waiting(instance):
    logs = instance.all_logs(instance.get_runs(limit=1)[0].run_id)
    return any("Another run is writing" in log.user_message for log in logs)


def test_the_daemon_backfills_what_moved_and_publishes(tmp_path, hub):
    schedule = {"cron": "* * * * *", "release": True}
    recipe = write_corpus(tmp_path, release=RELEASE, schedule=schedule)
    store = quick_build(recipe).parent
    sealed = contents_of(store / "dataset")
    before = {stage: units_made(store, stage) for stage in ("sampled_subset", "tokenized")}
    write_jsonl(tmp_path / "data/6.jsonl", words(5, seed=6))
    write_jsonl(tmp_path / "data/0.jsonl", words(5, seed=7))
    (tmp_path / "data/1.jsonl").unlink()
    os.utime(tmp_path / "data/2.jsonl", (1, 1))

    with pretok_ui(recipe, hub) as server:
        (run,) = until(lambda: [r for r in server.instance.get_runs() if r.is_finished], "a run")
    assert run.is_success
    assert run.tags["dagster/schedule_name"] == "backfill"
    read, tokenized = (len(units_made(store, stage) - old) for stage, old in before.items())
    assert (read, tokenized) == (3, 2)
    expected = contents_of(quick_build(recipe, tmp_path / "direct"))
    assert contents_of(store / "dataset") == sealed | expected
    assert expected.items() <= hub.repos["ada/toy"].files().items()


def test_the_sensor_and_a_click_work_on_s3(tmp_path, page, s3_prefix):
    corpus, store = Store(f"{s3_prefix}-corpus"), Store(s3_prefix)
    recipe = write_corpus(tmp_path, files=2, sources=[{"name": "web", "path": corpus.url}])
    corpus.write("0.jsonl", (tmp_path / "data/0.jsonl").read_bytes())
    quick_build(recipe, store.url)
    sealed = contents_in(folder := store.child("dataset"))
    arguments = "ui", recipe, "--out", store.url, "--workers", 1
    with serving("pretok_assets", *arguments, home=own_home(store)) as server:
        screen, instance = Screen(page, server), server.instance
        until(lambda: shown_check(instance, "dataset", "up_to_date"), "the sensor's report")
        assert stale_assets(instance, ["tokenized", "dataset"]) == []
        corpus.write("1.jsonl", (tmp_path / "data/1.jsonl").read_bytes())
        assert screen.run_job("build").is_success
        screen.open("/assets/dataset")
        screen.see(f"{store.url}/dataset")
    assert contents_in(folder) == sealed | contents_of(quick_build(recipe, tmp_path / "direct"))


def contents_in(folder):
    return {name: folder.read(name) for name in folder.listing("")}


def test_a_new_name_gets_its_own_store_and_the_terminal_stays_readable(tmp_path, page, hub, capfd):
    recipe = write_corpus(tmp_path)
    sealed = contents_of(folder := quick_build(recipe))
    (tmp_path / "tokenize.py").write_text("raise SystemExit('the script was run')")
    with pretok_ui(recipe, hub, cwd=tmp_path) as server:
        second = pretok("ui", recipe, "--port", server.port + 1)
        assert (second.returncode, "already running" in second.stderr) == (2, True)
        assert server.url in second.stderr
        screen = Screen(page, server)
        write_recipe(tmp_path, name="other")
        until(lambda: "other" in str(server.ask("{ assetNodes { groupName } }")), "a reload")
        assert screen.run_job("build").is_success
    assert contents_of(folder) == sealed
    assert (tmp_path / "builds/other/dataset/manifest.json").exists()
    assert len(capfd.readouterr().err.splitlines()) < 10


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        refused = pretok("ui", write_corpus(tmp_path), "--port", taken.getsockname()[1])
    assert refused.returncode == 2
    assert "is not free" in refused.stderr


def test_a_port_that_is_taken_while_dagster_starts_ends_the_command(tmp_path):
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "pretok_assets",
        "ui",
        write_corpus(tmp_path),
        f"--port={port}",
    ]
    with psutil.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as ui:
        try:
            until(lambda: any("dev" in child.cmdline() for child in ui.children()), "Dagster")
            with socket.create_server((HOST, port)):
                printed, errors = ui.communicate(timeout=PATIENCE_SECONDS)
        finally:
            if ui.poll() is None:
                ui.terminate()
    assert (ui.returncode, printed) == (2, "")
    assert "was taken while Dagster started" in errors
