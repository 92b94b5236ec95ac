"""Turns matplotlib figures into SVG for a page, and into files for a paper."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import matplotlib.style
from markupsafe import Markup, escape
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from m3h_local.files import printable
from m3h_local.notices import log
from m3h_local.runtime.storage.atomic import staged

# All but black on paper. In a page it is replaced by the colour of the text, light or dark.
INK = "#010101"
BLUE, ORANGE = "#3d7ecb", "#d9822b"
WIDTH = 5.5
# Persian and the scripts of India need them.
_JOINERS = "\u200c\u200d"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.transparent": True,
    "figure.constrained_layout.use": True,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}


@dataclass
class Figures:
    """Those of one page, by name."""

    folder: Path | None
    # What a reader must know of the labels. A saved figure travels without its page, and so carries it.
    notice: str = ""
    inline: dict[str, Markup] = field(default_factory=dict)

    @contextmanager
    def drawing(self, name: str, description: str, height: float, width: float = WIDTH) -> Iterator[Figure]:
        style = matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": name}])
        with style, warnings.catch_warnings(record=True, action="always") as caught:
            figure = Figure((width, height))
            yield figure
            for text in figure.findobj(Text):
                text.set_fontfamily([*text.get_fontfamily(), *_fonts_for(text.get_text())])
            self.inline[name] = _for_page(figure, description)
            if self.folder:
                figure.set_layout_engine("none")  # It has been laid out.
                figure.text(0, 0, textwrap.fill(self.notice, round(17 * width)), size="small", va="top")
                for suffix, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
                    with staged(self.folder / f"{name}.{suffix}") as draft:
                        figure.savefig(draft, metadata=undated, bbox_inches="tight" if self.notice else None)
        if self.folder and any("missing from" in str(warning.message) for warning in caught or ()):
            log.warning(
                f"No font on this machine has all the letters of {name}.pdf. Install one, such as Noto Sans, "
                f"or use {name}.svg."
            )


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """One name a row, from the top."""
    axes.set_yticks(range(len(names)), list(map(shortened, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)


def shortened(name: str) -> str:
    legible = "".join(
        letter if letter.isprintable() or letter in _JOINERS else " " for letter in printable(name)
    )
    return textwrap.fill(legible, 24, max_lines=2, placeholder="…")


def _fonts_for(text: str) -> list[str]:
    """Installed ones that have the letters which matplotlib's own lacks."""
    return list(dict.fromkeys(filter(None, map(_font_with, (own for own in text if not own.isascii())))))


@cache
def _font_with(letter: str) -> str | None:
    # Its list of fonts is older than any that was installed since, on our advice.
    for path in (font_manager.findfont("DejaVu Sans"), *_installed_fonts()):
        with suppress(OSError, RuntimeError, NotImplementedError):
            if (font := font_manager.get_font(path)).get_char_index(ord(letter)):
                font_manager.fontManager.addfont(path)
                return str(font.family_name)
    return None


@cache
def _installed_fonts() -> list[str]:
    return sorted(
        font_manager.findSystemFonts(), key=lambda path: ("sans" not in path.lower(), len(path), path)
    )


def _for_page(figure: Figure, description: str) -> Markup:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    drawing = buffer.getvalue().partition("<svg")[2].replace(INK, "currentColor")
    drawing = re.sub(r' id="\w+_\d+"', "", drawing)  # Every figure of a page would repeat these.
    return Markup(f'<svg role="img" aria-label="{escape(description)}"{drawing}')
