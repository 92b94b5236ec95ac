"""The records that pass between stages and out to the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from m3h_local.files import RESOURCES, read_rows

if TYPE_CHECKING:
    from PIL.Image import Image

Value = TypeVar("Value")
NOTHING_TO_READ = "no text or reasoning to classify"
# As data, it names the task's starter examples.
STARTER = "starter"
# The source of what a table supplies.
SUPPLIED = "supplied"
# In the cause of an error, it comes before the cell whose picture was not found.
SOUGHT = "; looked for "
SCORE_PREFIX, POST_PREFIX = "score_", "post."
BY_DEFINITIONS = "These labels come from definitions alone, and their scores are not calibrated."
HOW_TO_READ = (
    "If it is in Cyrillic, Arabic, Devanagari, Korean, Thai, Tamil or Telugu, that recogniser may be "
    "missing: name the language, as in --set ocr.languages=hi, to fetch it or see why it cannot be had. "
    "Otherwise, give the memes' text in a table."
)
CORRECTIONS_VERSION = 4
PICKED, BLIND, PREDICTED = ("confirmed", "changed", "checked"), "blind", "predicted"
PostValue = str | bool | int | float | None
# In a file that two coders are to agree on, a meme about which they differ.
UNSETTLED = "unsettled"
Floats = NDArray[np.float32]
Indicators = NDArray[np.bool_]


class Sections(NamedTuple):
    cause_effect: str = ""
    figurative_understanding: str = ""
    mental_state: str = ""

    @property
    def text(self) -> str:
        return " ".join(section for section in self if section)


class Cost(NamedTuple):
    """Of one meme's reasoning, where it is known."""

    seconds: float | None = None
    tokens: int | None = None


class VectorKey(NamedTuple):
    role: str
    revision: str
    # A text, or the hash of a picture.
    content: str


def _stored(default: Value) -> Value:
    """A field of text, a number or a flag, which prepared data and runs then keep."""
    return field(default=default, metadata={"stored": True})


@dataclass(frozen=True, slots=True)
class Meme:
    """One input row. Stages fill it in; an empty source means that its stage has not happened.

    A prediction takes over every field that has the same name in both.
    """

    id: str
    place: str = ""
    labels: tuple[str, ...] = ()
    image: str | None = None
    image_hash: str = _stored("")
    ocr_text: str = _stored("")
    ocr_source: str = _stored("")
    # Whether its picture has writing that OCR could not read.
    unread_text: bool = _stored(False)
    unparsed_reasoning: str = ""
    sections: Sections = field(default_factory=Sections)
    reasoning_source: str = _stored("")
    group: str = _stored("")
    # Matters only if a stage needs the picture.
    image_error: str = ""
    error: str = ""
    # Its reasoner declined to answer.
    refused: bool = _stored(False)
    cost: Cost = field(default_factory=Cost)
    # In our own tables, how and when it was labelled. The first is one of the marks above, or `random`.
    review: str = _stored("")
    decided_at: str = _stored("")
    # Who labelled it, where its table says.
    coder: str = ""
    # It came from a table that was added to the training rows.
    added: bool = _stored(False)
    # Those that prepared data or a run brought along, and those that a stage has just made.
    vectors: Mapping[VectorKey, Floats] = field(default_factory=dict, compare=False, repr=False)
    # By question, the reasoner's log-odds of Yes. It is None for a question that has yet to be asked.
    answers: Mapping[str, float | None] = field(default_factory=dict, compare=False, repr=False)
    # By hash, the pictures that are held while a few memes go through the stages.
    decoded: "dict[str, Image] | None" = field(default=None, compare=False, repr=False)
    # Every file of the input that holds this picture. Copies are read once, so any of them may be the one.
    copies: Sequence[str] = field(default=(), compare=False, repr=False)
    # The input's other columns, or its sidecar's plain fields.
    post: Mapping[str, PostValue] = field(default_factory=dict, compare=False, repr=False)
    # Those of the post's words that the classifier reads too. It is all that a run keeps of a post.
    post_text: str = _stored("")
    # Why its label was not read: the tool that it was labelled in marks the work as rejected or skipped.
    rejection: str = ""

    def as_row(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in _STORED}
        return stored | {"labels": list(self.labels)} | self.sections._asdict()

    @classmethod
    def from_row(cls, row: Mapping[str, Any], **more: Any) -> "Meme":
        """A row that an earlier release stored may lack some fields."""
        stored = {name: row[name] for name in _STORED if name in row}
        sections = Sections(*(row[name] for name in Sections._fields))
        return cls(**stored, labels=tuple(row["labels"]), sections=sections, **more)

    def has_another_picture(self, other: "Meme") -> bool:
        """That can be known only where both have one."""
        return len({self.image_hash, other.image_hash} - {""}) > 1

    @property
    def text(self) -> str:
        """What the classifier reads. OCR, reasoning and reposts go by the picture's own words."""
        return f"{self.ocr_text}\n{self.post_text}".strip() if self.post_text else self.ocr_text

    @property
    def is_invented(self) -> bool:
        """Whether it is a row of a starter or of the shipped background."""
        caption = shipped_captions().get(self.id) if self.id.startswith(f"{STARTER}-") else None
        return caption is not None and self.ocr_text.split() in ([], caption.split())

    @property
    def reference(self) -> str:
        """How a message names the row."""
        return self.id if self.place in ("", self.id) else f"{self.id} ({self.place})"


_STORED = ("id", *(own.name for own in fields(Meme) if own.metadata))


@cache
def shipped_captions() -> dict[str, str]:
    """By id, those of the starters and the background."""
    tables = (RESOURCES / STARTER).glob("*.jsonl")
    return {row["id"]: row["ocr_text"] for table in tables for row in read_rows(table)}


def now() -> str:
    """As a browser writes it, so that the later of two times is the greater text."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def checked_for_words(meme: Meme) -> Meme:
    return meme if meme.error or meme.text or any(meme.sections) else replace(meme, error=NOTHING_TO_READ)


@dataclass(frozen=True, slots=True)
class LeftOutRow:
    id: str
    # Its line or row in the table, or its path in the folder.
    place: str
    reason: str


@dataclass(frozen=True, slots=True)
class Neighbor:
    id: str
    labels: list[str]
    similarity: float


class EvidenceShares(TypedDict):
    """How far each part of a meme moved its label, for or against."""

    text: float
    picture: float
    reasoning: float
    # Only from a classifier that has judged the reasoner's answers.
    answers: NotRequired[float]


EVIDENCE_PARTS = tuple(EvidenceShares.__annotations__)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What moved the linear head, or the definitions, towards a meme's labels."""

    shares: EvidenceShares
    # Those of the text that counted most for it, the strongest first.
    words: list[str]
    # The part of the verdict that the linear head made. It is below 1 in a blend with BART.
    coverage: float


@dataclass(frozen=True, slots=True)
class Prediction:
    """What a post expresses. It says nothing about the health of whoever made or shared it."""

    id: str
    image: str | None
    status: Literal["ok", "error"]
    error: str | None
    labels: list[str]
    scores: dict[str, float]
    unfamiliar: bool | None
    group: str
    ocr_text: str
    ocr_source: str | None
    cause_effect: str
    figurative_understanding: str
    mental_state: str
    reasoning_source: str | None
    neighbors: list[Neighbor]
    # From 0, where the label rests on the text alone, to 1. None without reasoning or a label.
    reasoning_weight: float | None = None
    # The probability that any label of the task applies. None from a run that cannot say.
    relevance: float | None = None
    # None from a run that has only BART.
    evidence: Evidence | None = None
    # What the run rests on: labelled memes, or the task's definitions alone.
    basis: Literal["labels", "definitions"] = "labels"
    # Whether `scores` and `relevance` were fitted to be probabilities. If not, they only rank.
    calibrated: bool = True
    # The score above which each label is given, where a meme can have several.
    thresholds: dict[str, float] | None = None
    # Whether it may show self-harm, whatever the task. Pages blur it.
    sensitive: bool | None = None
    # The SHA-256 of its picture, by which a page finds it again and never shows another in its place.
    image_hash: str | None = None
    # The labels that a person gave this very meme, if the run was trained or validated on it.
    training_labels: list[str] | None = None
    # By label, the reasoner's probability of Yes to its question. None where it was not asked.
    answers: dict[str, float | None] | None = None
    # The ISO 639-1 code of its text. None where that cannot be told.
    language: str | None = None
    # Whether its picture has writing that OCR could not read. `ocr_text` then holds only the rest.
    unread_text: bool = False
    # What the classifier read of its post, after `ocr_text`.
    post_text: str | None = None
    # The input's other columns, or its sidecar's plain fields.
    post: dict[str, PostValue] | None = None


# Either has an id, a picture, its text and its post.
Post = Meme | Prediction


@dataclass(frozen=True)
class Check:
    """A warning limits what can be done; a fault stops the settings that were checked."""

    subject: str
    status: Literal["ok", "warning", "fault"]
    finding: str
    fix: str = ""
    # Of a stage that was tried. The time includes loading its model, and the memory is the device's.
    device: str | None = None
    precision: str | None = None
    seconds: float | None = None
    peak_bytes: int | None = None
