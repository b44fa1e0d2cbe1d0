"""Publish a sealed dataset folder to the Hugging Face Hub."""

from pretok_assets.publish.hub.access import require_access
from pretok_assets.publish.hub.publishing import Publication, publish

__all__ = ["Publication", "publish", "require_access"]
