"""Find out, without writing anything, whether the token may publish to a repository."""

from collections.abc import Callable
from typing import Any

from huggingface_hub import HfApi, get_token
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from pretok_assets.errors import PretokError
from pretok_assets.publish.hub.calls import Caller, HubError
from pretok_assets.recipe import Release

_LOG_IN = "Run `hf auth login` with a token that may write, or set HF_TOKEN to one."


class NoAccessError(PretokError):
    """There is no token that may write. A dry run can do without one."""


def require_access(release: Release, note: Callable[[str], None] = lambda _: None) -> None:
    """Raise unless the repository can be written to, or looks as if it can be created."""
    call, api, repo = Caller(note, attempts=4), HfApi(token=True), release.repo
    call("use `release.repo`", lambda: validate_repo_id(repo))
    token = call("read the Hugging Face token", get_token)
    if not token:
        raise NoAccessError(f"Publishing to {repo} needs a Hugging Face token.\n{_LOG_IN}")
    if not (token.isascii() and token.isprintable()):
        raise PretokError(f"The Hugging Face token holds characters that no token has.\n{_LOG_IN}")

    action = f"check access to {repo}"
    try:
        call(action, lambda: api.auth_check(repo, repo_type="dataset", write=True))
        return
    except HubError as error:
        if error.status not in (401, 403, 404):
            raise
        may_be_new = error.status != 403
    try:
        account = call(action, api.whoami)
    except HubError as error:
        if error.status != 401:
            raise
        raise PretokError(
            f"The Hub refused the token: it is wrong or expired.\n{_LOG_IN}"
        ) from None
    if not (may_be_new and _may_create(account, owner=repo.partition("/")[0].lower())):
        raise NoAccessError(f"The token of {account['name']} may not write to {repo}.\n{_LOG_IN}")


def _may_create(account: dict[str, Any], owner: str) -> bool:
    """Whether the token may create the repository. If unsure, say yes: creating it will tell."""
    role = account.get("auth", {}).get("accessToken", {}).get("role")
    if role != "write":
        return bool(role != "read")
    teams = [org for org in account.get("orgs", []) if org.get("roleInOrg") != "read"]
    return owner in {entry["name"].lower() for entry in (account, *teams)}
