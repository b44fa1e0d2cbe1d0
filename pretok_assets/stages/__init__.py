"""One module per asset, as plain functions, and the machinery that they share."""
