from pretok_assets.cli import run

run()
