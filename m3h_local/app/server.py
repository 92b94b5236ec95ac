"""The page's routes. Only this machine can reach them, and only with the token."""

import secrets
from typing import Annotated, Any
from urllib.parse import SplitResult, urlsplit

from flask import Flask, Response, abort, request
from jinja2 import ChoiceLoader, PackageLoader
from pydantic import BaseModel, Field, ValidationError

from m3h_local.app.session import IN_HAND, Conflict, Session
from m3h_local.data.images.decode import jpeg, picture_of
from m3h_local.errors import M3HError, RowError
from m3h_local.reports.pages import environment
from m3h_local.reports.thumbnails import legible_side

# With any port, since an SSH tunnel may listen on another.
LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
PICTURE_PIXELS, PICTURE_QUALITY = 1400**2, 85
SMALL_SIDE = 240
# Jupyter would take one that is named `token` for its own.
PROXY_TOKEN = "key"
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Json = dict[str, Any]


class Wish(BaseModel):
    order: str = "useful"
    value: str = Field(default="", max_length=500)
    held: Annotated[list[int], Field(max_length=IN_HAND)] = []


class Listing(BaseModel):
    label: str = ""
    start: int = Field(default=0, ge=0)


class Choice(BaseModel):
    row: int
    labels: list[str] = []
    seen: list[str] | None = None
    agrees: bool = False
    note: str = Field(default="", max_length=500)


def create_app(session: Session, token: str, address: str | None = None) -> Flask:
    """A proxy's `address` is the one other at which it may be reached."""
    proxy = urlsplit(address or "")
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 100_000

    def known(row: int) -> int:
        return row if 0 <= row < len(session.pool) else abort(404)

    @app.before_request
    def guard() -> tuple[Json, int] | None:
        origin = request.headers.get("Origin")
        host = urlsplit(f"//{request.host}").hostname
        is_local = host in LOCAL_NAMES and origin in (None, f"http://{request.host}")
        is_proxied = address and host in (*LOCAL_NAMES, proxy.hostname) and origin in (None, _origin(proxy))
        if not (is_local or is_proxied):
            return {
                "error": "This page answers only itself, at localhost or at the --address of `m3h label`."
            }, 403
        given = request.args.get(PROXY_TOKEN) or request.args.get("token", "")
        if not secrets.compare_digest(given.encode(), token.encode()):
            return {"error": "Open the address that `m3h label` printed. It changes at each start."}, 403
        return None

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(M3HError)
    @app.errorhandler(OSError)
    @app.errorhandler(ValidationError)
    def explain(error: Exception) -> tuple[Json, int]:
        return {"error": str(error)}, 500 if isinstance(error, OSError) else 400

    @app.get("/")
    def page() -> bytes:
        pages = environment()
        assert pages.loader
        own = pages.overlay(loader=ChoiceLoader([PackageLoader(__package__), pages.loader]))
        shown = {"task": session.outputs, "blind": session.blind, "file": str(session.decisions.path)}
        shown |= {"settles": session.settles, "coder": session.decisions.coder}
        shown |= {"changes": session.decisions.changes_of_codebook()}
        return own.get_template("label.html").render(shown).encode(errors="replace")

    @app.get("/pictures/<int:row>")
    def picture(row: int) -> Response:
        meme = session.pool.identified(known(row))
        try:
            image = picture_of(meme) if meme.image_hash else abort(404)
        except RowError:
            abort(404)
        content = jpeg(
            image,
            SMALL_SIDE if "small" in request.args else legible_side(image.size, PICTURE_PIXELS),
            PICTURE_QUALITY,
        )
        return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @app.get("/state")
    def state() -> Json:
        return session.state()

    @app.post("/decisions")
    def decisions() -> Json:
        listing = Listing.model_validate(request.get_json())
        return session.listed(listing.label, listing.start)

    @app.post("/undo")
    def undo() -> Json:
        row, note = session.decisions.undo()
        return {"item": session.item(row) | {"note": note}, "state": session.state()}

    @app.post("/upcoming")
    def upcoming() -> Json:
        wish = Wish.model_validate(request.get_json())
        if wish.order == "meme":
            known(int(wish.value) if wish.value.isdecimal() else -1)
        return {"items": session.upcoming(wish.order, wish.value, list(map(known, wish.held)))}

    @app.post("/decide")
    def decide() -> tuple[Json, int]:
        choice = Choice.model_validate(request.get_json())
        try:
            session.decide(known(choice.row), choice.labels, choice.seen, choice.agrees, choice.note)
        except Conflict as conflict:
            return {"error": str(conflict), "item": session.item(choice.row)}, 409
        return session.state(), 200

    @app.post("/skip")
    def skip() -> Json:
        session.skip(known(Choice.model_validate(request.get_json()).row))
        return session.state()

    @app.post("/run")
    def run() -> Json:
        session.save_run()
        return session.state()

    return app


def _origin(address: SplitResult) -> str:
    """As a browser writes it."""
    usual = {"http": ":80", "https": ":443"}[address.scheme]
    return f"{address.scheme}://{address.netloc.lower().removesuffix(usual)}"
