"""Reasoning by a remote model. Each reply is stored as it arrives, so that none is paid for twice."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import ClassVar, Generic

from tqdm import tqdm

from m3h_local.data.images.decode import picture_of
from m3h_local.errors import M3HError, Miss, Refusal, RowError
from m3h_local.files import digest
from m3h_local.notices import count, log
from m3h_local.records import Meme
from m3h_local.runtime.ranks import Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.retry import Item, ModelFault, Outcome
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.reasoning.prompt import TEACHER_PROMPT
from m3h_local.stages.reasoning.teacher_client import (
    CUT_SHORT,
    REFUSED,
    Rejected,
    Reply,
    ServerUnreachable,
    TeacherClient,
    Unfinished,
    sampling,
    server_address,
)

VERSION = 1
MAX_CONSECUTIVE_FAULTS = 10
# Users have paid for its replies without ever naming it.
FORMER_MODEL = "gpt-4o"


class Consultation(ABC, Generic[Item]):
    """Requests to the teacher, within its limits. Items with the same subject share one."""

    # What the notices call a request.
    noun: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        self.settings, self.address = settings.teacher, server_address(settings.teacher)
        self.source = f"openai:{self.settings.model}"
        self._store = RowStore(settings.cache / "teacher" / "rows.sqlite", keeps_damaged=True)
        self._outcomes: dict[str, Outcome] = {}
        self._spent, self._lock = Counter[str](), Lock()

    @abstractmethod
    def _subject(self, item: Item) -> str: ...

    @abstractmethod
    def _ask(self, client: TeacherClient, item: Item) -> Outcome:
        """It stores what was paid for."""

    @abstractmethod
    def _known(self, subjects: Sequence[str]) -> dict[str, Outcome]: ...

    def consult(self, items: Sequence[Item], ranks: Ranks) -> None:
        """Get an outcome for every item. The first rank asks for all, so the limits hold for a launch."""
        subjects = {self._subject(item): item for item in items}
        self._outcomes = ranks.gather(self._consult(subjects) if ranks.is_first else {})[0]

    def run(self, items: Sequence[Item], cache: Path) -> list[Outcome]:
        return [self._outcomes[self._subject(item)] for item in items]

    def look_up(self, items: Sequence[Item], cache: Path) -> list[Outcome]:
        known = self._known(subjects := list(map(self._subject, items)))
        return [own if isinstance(own := known.get(subject), dict) else Miss() for subject in subjects]

    def _consult(self, subjects: Mapping[str, Item]) -> dict[str, Outcome]:
        outcomes = self._known(list(subjects))
        wanted = [item for subject, item in subjects.items() if subject not in outcomes]
        allowed = wanted[: self._room()]
        log.warning(
            f"{count(len(allowed), self.noun)} will leave this machine for {self.settings.model} at "
            f"{self.address}. The cache has the replies for {len(outcomes):,} more."
        )
        if allowed:
            client = TeacherClient(self.settings)
            try:
                with client.sdk, closing(self._ask_all(client, allowed, bool(outcomes))) as replies:
                    outcomes.update(tqdm(replies, "teacher", len(allowed), unit=self.noun))
            finally:
                log.warning(
                    f"The teacher replied for {count(self._spent['replies'], self.noun)}, using "
                    f"{self._spent['prompt']:,} prompt and {self._spent['completion']:,} completion tokens."
                )
        if unasked := len(wanted) - len(allowed):
            raise M3HError(
                f"The cap of {count(self.settings.max_requests, 'request')} leaves "
                f"{count(unasked, self.noun)} unasked. Repeat the command, or raise teacher.max_requests; "
                "the replies so far are cached."
            )
        return outcomes

    def _room(self) -> int:
        return self.settings.max_requests

    def _ask_all(
        self, client: TeacherClient, items: Sequence[Item], has_worked: bool
    ) -> Generator[tuple[str, Outcome], None, None]:
        """One at a time until the server has answered once, so that a bad key costs a single request."""
        waiting, faults, has_answered = iter(items), 0, False
        running: dict[Future[Outcome], str] = {}
        # On an error or an interrupt, leaving the pool waits for the replies under way and stores them.
        with ThreadPoolExecutor(self.settings.concurrency) as pool, closing(client.rate_limit):
            while True:
                room = (self.settings.concurrency if has_answered else 1) - len(running)
                running |= {
                    pool.submit(self._attempt, client, own): self._subject(own)
                    for own in islice(waiting, room)
                }
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    outcome = future.result()
                    has_answered |= bool(self._spent["replies"]) and not isinstance(outcome, ModelFault)
                    # A repeated command begins with every image that was rejected before.
                    is_own_fault = has_worked and isinstance(outcome, Rejected)
                    faults = faults + 1 if isinstance(outcome, ModelFault) and not is_own_fault else 0
                    never_reached = isinstance(outcome, ServerUnreachable) and not self._spent["replies"]
                    if never_reached or faults >= MAX_CONSECUTIVE_FAULTS:
                        check = " Check the connection and teacher.base_url." * (
                            not isinstance(outcome, Unfinished)
                        )
                        raise M3HError(
                            f"Stopped: {outcome}.{check} Then repeat the command; any whole replies so far "
                            "are cached."
                        )
                    yield running.pop(future), outcome

    def _attempt(self, client: TeacherClient, item: Item) -> Outcome:
        try:
            return self._ask(client, item)
        except RowError as error:
            return error

    def _paid(self, reply: Reply) -> Reply:
        with self._lock:
            self._spent.update(replies=1, prompt=reply.prompt_tokens, completion=reply.completion_tokens)
        return reply


class Teacher(Consultation[Meme]):
    """It is shown the picture and not the OCR text, so a change of OCR engine costs nothing."""

    noun = "image"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        is_default = "teacher.model" not in settings.chosen and self.settings.model != FORMER_MODEL
        self._former = Teacher(settings.updated({"teacher.model": FORMER_MODEL})) if is_default else None

    @cached_property
    def _identity(self) -> dict[str, object]:
        identity = {"model": self.settings.model, "address": self.address, "prompt": TEACHER_PROMPT}
        return {**identity, **sampling(self.settings)}

    def function(self) -> "Teacher":
        return self

    def _consult(self, subjects: Mapping[str, Meme]) -> dict[str, Outcome]:
        pictures = list(subjects)
        if self._former and (paid := self._former._known(pictures).keys() - self._known(pictures).keys()):
            log.warning(
                f"The cache has the replies of {FORMER_MODEL} for {count(len(paid), 'image')} that the "
                f"default teacher has not seen. To use those, pass --set teacher.model={FORMER_MODEL}."
            )
        return super()._consult(subjects)

    def _subject(self, item: Meme) -> str:
        return item.image_hash

    def _ask(self, client: TeacherClient, item: Meme) -> Outcome:
        reply = self._paid(client.ask(picture_of(item)))
        answer_key, declined_key = self._keys(item.image_hash)
        if reply.declined == CUT_SHORT:
            raise Unfinished.under(self.settings)
        if reply.declined:
            self._store.put({declined_key: {"declined": reply.declined}})
            return _declined(reply.declined)
        tokens = reply.prompt_tokens + reply.completion_tokens
        cost = {"seconds": f"{reply.seconds:.4g}", "tokens": str(tokens or "")}
        return self._store.put({answer_key: reply.sections._asdict() | cost})[answer_key]

    def _known(self, subjects: Sequence[str]) -> dict[str, Outcome]:
        keys = {picture: self._keys(picture) for picture in subjects}
        found = self._store.get([key for pair in keys.values() for key in pair])
        known: dict[str, Outcome] = {}
        for picture, (answer_key, declined_key) in keys.items():
            if answer_key in found:
                known[picture] = found[answer_key]
            elif declined_key in found and not self.settings.retry_refusals:
                known[picture] = _declined(str(found[declined_key]["declined"]))
        return known

    def _keys(self, picture: str) -> tuple[str, str]:
        """Of an answer, and of a reply without one. Only the second is worth asking again at more length."""
        asked = ["teacher", VERSION, self._identity]
        declined = [picture, "declined", self.settings.max_tokens]
        return digest([*asked, picture]), digest([*asked, declined])


def _declined(cause: str) -> RowError:
    return Refusal(cause) if cause == REFUSED else RowError(cause)
