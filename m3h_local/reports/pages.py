"""Fills a template into one file that needs nothing beside it."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from m3h_local.data.pictures import data_url, picture_of
from m3h_local.errors import RowError
from m3h_local.records import Meme, Sections
from m3h_local.staging import staged
from m3h_local.tasks import fold

SECTION_TITLES = dict(
    zip(Sections._fields, ("Cause and effect", "Figurative understanding", "Mental state"), strict=True)
)
THUMBNAIL_SIDE = 640


def write_page(path: Path, template: str, **values: object) -> None:
    with staged(path) as draft:
        page = _environment().get_template(template).render(**values)
        draft.write_text(page, encoding="utf-8", errors="replace")


def thumbnail(meme: Meme) -> str | None:
    try:
        return data_url(picture_of(meme), THUMBNAIL_SIDE, quality=70) if meme.image_hash else None
    except RowError:
        return None


def points(fraction: float, sign: str = "") -> str:
    return f"{100 * fraction:{sign}.1f}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["section_titles"] = SECTION_TITLES
    environment.filters |= {"points": points, "thumbnail": thumbnail, "number": "{:,}".format}
    environment.tests["self_harm"] = lambda meme: "self_harm" in map(fold, meme.labels)
    return environment
