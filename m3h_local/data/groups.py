"""A group is a meme and its reposts: the same picture, or the same caption of five words or more."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from m3h_local.data.words import word_count, words_of
from m3h_local.errors import M3HError
from m3h_local.files import digest
from m3h_local.notices import some
from m3h_local.records import Meme

MIN_CAPTION_WORDS = 5


def normalised_words(caption: str) -> list[str]:
    return words_of(_normalised(caption))


def _normalised(caption: str) -> str:
    return re.sub("['’‘]", "", unicodedata.normalize("NFKC", caption).casefold()).replace("_", " ")


def repost_keys(meme: Meme) -> list[str]:
    """Two memes that share a key are reposts of each other."""
    keys = [meme.image_hash] if meme.image_hash else []
    caption = _normalised(meme.ocr_text)
    # Stored runs hold these digests, so the caption is cut for them as it always was.
    return [*keys, digest(re.findall(r"\w+", caption))] if word_count(caption) >= MIN_CAPTION_WORDS else keys


def identity_marks(meme: Meme) -> list[tuple[str, ...]]:
    """What shows two rows to be the very same meme. A caption alone does not: a repost has that too."""
    marks: list[tuple[str, ...]] = [("picture", meme.image_hash)] if meme.image_hash else []
    if meme.ocr_text:  # Two tables may well use one id for two memes.
        marks.append(("row", meme.id, meme.ocr_text))
    if any(meme.sections):
        marks.append(("reasoning", meme.ocr_text, meme.sections.text))
    return marks


def by_id(memes: Sequence[Meme], name: str) -> dict[str, Meme]:
    """For joining tables."""
    found: dict[str, Meme] = {}
    if repeated := [meme.id for meme in memes if found.setdefault(meme.id, meme) is not meme]:
        raise M3HError(f"{name} repeats the ids {some(repeated)}, so it cannot be joined. Make them unique.")
    return found


def assign_groups(memes: Sequence[Meme], copies: Iterable[tuple[str, str]] = ()) -> list[Meme]:
    """Name each group by a digest of its content, which does not depend on the order of rows.

    `copies` are pairs of hashes of one picture. Memes that share a group already, in prepared data, keep it.
    """
    keys = [repost_keys(meme) or [digest([meme.id, meme.ocr_text, meme.sections])] for meme in memes]
    linked, first_of = DisjointSet(key for own in keys for key in own), dict[str, str]()
    for meme, own in zip(memes, keys, strict=True):
        linked.merge(own[0], own[-1])
        linked.merge(own[0], first_of.setdefault(meme.group, own[0]) if meme.group else own[0])
    for pair in copies:
        linked.merge(*pair)
    names = {linked[next(iter(subset))]: min(subset)[:16] for subset in linked.subsets()}
    return [replace(meme, group=names[linked[own[0]]]) for meme, own in zip(memes, keys, strict=True)]
