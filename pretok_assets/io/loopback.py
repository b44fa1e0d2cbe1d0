"""The one address on which pretok serves."""

import os
import socket

from pretok_assets.errors import RecipeError

HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise RecipeError(f"Port {port} is not free ({reason}). Choose a `--port`.") from None
