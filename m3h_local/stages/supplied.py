"""What a table supplies of each meme, before any model runs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from m3h_local.errors import M3HError
from m3h_local.notices import count, log, some
from m3h_local.records import HOW_TO_READ, Cost, Meme, Sections
from m3h_local.stages.reasoning.sections import is_refusal, parse_sections


def as_supplied(memes: Sequence[Meme], reasoner: str = "local", redo: Collection[str] = ()) -> list[Meme]:
    """With reasoning parsed, and whatever is to be redone removed. A picture that is needed must be there."""
    redoes_pictures = "ocr" in redo or (bool(redo) and reasoner != "comet")
    if redoes_pictures and not any(meme.image for meme in memes):
        raise M3HError("--redo needs the pictures, and none was found. Pass --images DIR.")
    supplied = []
    for meme in memes:
        sections = parse_sections(meme.unparsed_reasoning) if meme.unparsed_reasoning else meme.sections
        if reasoner == "none" or "reasoning" in redo:
            sections, meme = Sections(), replace(meme, refused=False, cost=Cost())
        elif is_refusal(meme.unparsed_reasoning):
            # Some labels draw more refusals than others, so their wording would give the label away.
            sections, meme = Sections(), replace(meme, refused=True)
        source = meme.reasoning_source if any(sections) else ""
        meme = replace(meme, sections=sections, reasoning_source=source, unparsed_reasoning="")
        if "ocr" in redo:
            meme = replace(meme, ocr_text="", ocr_source="", unread_text=False)
        if redoes_pictures and not meme.image and not meme.image_error:
            meme = replace(meme, image_error="--redo needs this row's image")
        needs_picture = not meme.ocr_source or (not source and reasoner not in ("none", "comet"))
        supplied.append(replace(meme, error=meme.error or meme.image_error) if needs_picture else meme)
    return supplied


def announce_unread(memes: Sequence[Meme]) -> None:
    if unread := [meme.id for meme in memes if meme.unread_text]:
        log.warning(
            f"OCR could not read the writing on {count(len(unread), 'meme')}, which may be in another script "
            f"and is left out: {some(unread, most=3)}. {HOW_TO_READ}"
        )


def announce_gaps(memes: Sequence[Meme], *, reasons: bool) -> None:
    if refused := sum(meme.refused and not meme.error for meme in memes):
        log.warning(f"The reasoning of {count(refused, 'row')} is a refusal: the text alone is used.")
    bare = sum(not (m.error or m.refused or m.is_invented or any(m.sections)) for m in memes)
    if reasons and bare:
        log.warning(
            f"No reasoning and no image for {count(bare, 'row')}: the text alone is used. "
            "Pass --images DIR to add reasoning, or --reasoner none to skip this notice."
        )
    if mute := sum(not (meme.error or meme.ocr_text or meme.ocr_source) for meme in memes):
        log.warning(
            f"No text and no image for {count(mute, 'row')}: the reasoning alone is used. "
            "If the table has their text, name it with --column text=NAME."
        )
