"""Fills a template into a page that opens from disk."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from m3h_local.notices import count, some
from m3h_local.records import Sections
from m3h_local.runtime.storage.atomic import staged

SECTION_TITLES = dict(
    zip(Sections._fields, ("Cause and effect", "Figurative understanding", "Mental state"), strict=True)
)


def write_page(path: Path, template: str, **values: object) -> None:
    with staged(path) as draft:
        page = environment().get_template(template).render(**values)
        draft.write_text(page, encoding="utf-8", errors="replace")


def points(fraction: float, sign: str = "") -> str:
    return f"{100 * fraction:{sign}.1f}"


@cache
def environment() -> Environment:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals["section_titles"] = SECTION_TITLES
    pages.filters |= {"points": points, "number": "{:,}".format}
    pages.filters |= {"counted": count, "some": some, "tally": "{:,.10g}".format}
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return pages
