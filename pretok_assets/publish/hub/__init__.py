"""Publish a sealed dataset folder to the Hugging Face Hub."""

from pretok_assets.publish.hub.access import require_access
from pretok_assets.publish.hub.publishing import publish

__all__ = ["publish", "require_access"]
