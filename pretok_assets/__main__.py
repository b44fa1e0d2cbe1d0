from pretok_assets.cli import main

main()
