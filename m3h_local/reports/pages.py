"""Fills a template into a page that opens from disk."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from m3h_local.data.images.decode import data_url, picture_of
from m3h_local.errors import RowError
from m3h_local.notices import count, some
from m3h_local.records import Meme, Sections
from m3h_local.reports.sensitive import is_sensitive
from m3h_local.storage.atomic import staged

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
    environment.filters |= {"counted": count, "some": some, "tally": "{:,.10g}".format}
    environment.tests["sensitive"] = is_sensitive
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
