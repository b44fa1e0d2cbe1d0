"""What a user does in Dagster's UI."""

import re

from pretok_assets_tests.orchestration.server import until

ALL = "All"
_LAUNCHED = re.compile("op=Launch(PipelineExecution|PartitionBackfill)")


class Screen:
    def __init__(self, page, server):
        self.page, self.server = page, server
        until(lambda: not server.ask("{ shouldShowNux }")["shouldShowNux"], "no sign-up form")

    def open(self, path):
        self.page.goto(self.server.url + path)

    def see(self, *texts):
        for text in texts:
            self.page.get_by_text(text).first.wait_for()

    def launch(self, path, shards=None):
        """Press Materialize on this page, and choose shards if it asks."""
        self.open(path)
        with self.page.expect_response(_LAUNCHED):
            self.page.get_by_role("button", name=re.compile(r"^\w* ?Materialize")).first.click()
            if shards is not None:
                self._choose(shards)
        self.page.goto("about:blank")  # an open page keeps the webserver busy

    def _choose(self, shards):
        dialog = self.page.get_by_role("dialog").filter(has_text="Launch runs")
        if shards == ALL:
            dialog.get_by_role("button", name=ALL, exact=True).click()
        else:
            dialog.get_by_text("Select a partition").click()
            for shard in shards:
                dialog.get_by_role("menuitem").get_by_text(str(shard), exact=True).first.click()
            dialog.get_by_text("Launch runs").click()
        dialog.get_by_role("button", name=re.compile("^Launch")).click()

    def materialize(self, asset, shards=None, runs=1):
        with self.server.awaiting(runs) as finished:
            self.launch(f"/assets/{asset}", shards)
        return finished

    def run_job(self, job):
        with self.server.awaiting() as finished:
            self.launch(f"/locations/pretok_assets.definitions/jobs/{job}", ALL)
        return finished[0]

    def see_shards(self, asset, materialized, missing):
        self.open(f"/assets/{asset}?view=partitions")
        self.see(f"Materialized ({materialized})", f"Missing ({missing})")
