"""The machinery that runs and checks any graph of stages. It knows none of them by name."""
