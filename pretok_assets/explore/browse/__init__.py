"""`pretok browse`: pages of plain links and forms, which run no script, served on loopback."""

import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from pretok_assets.dataset.report import environment
from pretok_assets.dataset.text import printable
from pretok_assets.errors import PretokError, RecipeError, explaining_os_errors
from pretok_assets.explore.browse.pages import Form, Page, Site
from pretok_assets.io.loopback import HOST

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
}


def serve(site: Site, listener: socket.socket) -> None:
    config = uvicorn.Config(application(site), log_level="warning", timeout_graceful_shutdown=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped too
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def application(site: Site) -> Starlette:
    pages: dict[str, Callable[[Form], Page | str]] = {
        "/": site.home,
        "/row": site.row,
        "/step": site.step,
        "/random": site.random,
        "/find": site.find,
        "/dropped": site.dropped,
    }
    return Starlette(
        routes=[Route(path, partial(_respond, site, page)) for path, page in pages.items()],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])],
    )


def _respond(site: Site, page: Callable[[Form], Page | str], request: Request) -> Response:
    form, status = Form(request.query_params), 200
    try:
        # Another site could learn from the time of a search whether the corpus has a text.
        if form.given and request.headers.get("Sec-Fetch-Site", "").endswith("-site"):
            raise RecipeError("Another site sent you here. Paste the address to open it.")
        with explaining_os_errors():
            shown = page(form)
    except PretokError as error:
        shown, status = Page("error", {"message": str(error)}), 400
    if isinstance(shown, str):
        return RedirectResponse(shown)
    template = environment(__name__).get_template(f"{shown.template}.html.jinja")
    common = {"manifest": site.tracer.manifest, "has_stages": bool(site.stages), "form": form.given}
    return HTMLResponse(printable(template.render(common | shown.values)), status, _HEADERS)
