"""PaddleOCR's recognisers for the scripts that its default one lacks, and which of them reads a picture."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import regex
from PIL import Image

from m3h_local.errors import ModelUnavailableError
from m3h_local.runtime.models.store import StoredModel, locate
from m3h_local.settings import Settings
from m3h_local.stages.ocr.legibility import area, is_read
from m3h_local.stages.ocr.reading_order import Line


class Script(NamedTuple):
    unicode_name: str
    languages: str


# By the name that PaddleOCR's models bear.
SCRIPTS = {
    "cyrillic": Script("Cyrillic", "ru uk be bg mk sr kk ky tg mn tt ba cv os ab av ce kv"),
    "arabic": Script("Arabic", "ar fa ur ps ug sd ku"),
    "devanagari": Script("Devanagari", "hi mr ne sa bh"),
    "korean": Script("Hangul", "ko"),
    "th": Script("Thai", "th"),
    "ta": Script("Tamil", "ta"),
    "te": Script("Telugu", "te"),
}
SETTING = "ocr.script_model"
# Takes the pictures of some lines, and gives each one's text and confidence.
Recognise = Callable[[Sequence[Image.Image]], list[tuple[str, float]]]


def script_models(settings: Settings) -> dict[str, str]:
    """By script, the model's name: those of the languages that were named, or else all."""
    named, pattern = set(settings.ocr.languages), settings.ocr.script_model
    wanted = [name for name, own in SCRIPTS.items() if not named or named & set(own.languages.split())]
    return {name: pattern.replace("{script}", name) for name in wanted if pattern}


def recognisers_at_hand(settings: Settings) -> dict[str, StoredModel]:
    """That of a language which was named must be there."""
    found = {}
    for script, name in script_models(settings).items():
        try:
            found[script] = locate(name, SETTING, settings)
        except ModelUnavailableError as error:
            if settings.ocr.languages:
                raise ModelUnavailableError(
                    f"{error} In {SETTING}, {{script}} stands for '{script}'. Without ocr.languages, "
                    "such memes are labelled unread."
                ) from error
    return found


def in_best_script(
    lines: Sequence[Line], image: Image.Image, recognisers: Mapping[str, Recognise]
) -> list[Line]:
    """The lines, with those replaced that one script's recogniser reads. It is the one that reads most."""
    crops, readings = [_crop(image, own) for own in lines], dict[str, dict[int, Line]]()
    for script, recognise in recognisers.items():
        again = (
            replace(line, text=text.strip(), confidence=confidence)
            for line, (text, confidence) in zip(lines, recognise(crops), strict=True)
        )
        # Each also knows Latin letters, and may make some of any other script.
        letter = regex.compile(rf"\p{{{SCRIPTS[script].unicode_name}}}")
        readings[script] = {
            at: own for at, own in enumerate(again) if is_read(own) and letter.search(own.text)
        }
    best = max(
        readings, key=lambda name: sum(area([own]) * own.confidence for own in readings[name].values())
    )
    read = [readings[best].get(at, own) for at, own in enumerate(lines)]
    return list(map(_mirrored, read)) if best == "arabic" and readings[best] else read


def _crop(image: Image.Image, line: Line) -> Image.Image:
    top_left, top_right, bottom_right, bottom_left = line.corners
    size = (max(1, round(abs(top_right - top_left))), max(1, round(abs(bottom_left - top_left))))
    quad = [xy for own in (top_left, bottom_left, bottom_right, top_right) for xy in (own.real, own.imag)]
    return image.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)


def _mirrored(line: Line) -> Line:
    """So that what stands to the right is read first."""
    return replace(line, corners=[-line.corners[at].conjugate() for at in (1, 0, 3, 2)])
