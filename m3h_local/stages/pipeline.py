"""Gives memes the text and reasoning that they lack. A model is loaded only when some row needs it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from m3h_local.errors import M3HError
from m3h_local.files import digest
from m3h_local.notices import count, log
from m3h_local.records import Cost, Meme, Sections, checked_for_words
from m3h_local.runtime.devices import wants_gpu
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.chunks import Progress, queues_by_hash
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.loop import Onlooker, Step, Steps
from m3h_local.stages.ocr.engines import TextReader, choose_reader, ocr_stage
from m3h_local.stages.ocr.paddle import PaddleReader
from m3h_local.stages.reasoning.reasoners import Reasoner, choose_reasoner
from m3h_local.stages.reasoning.sections import is_refusal, parse_sections
from m3h_local.stages.reasoning.teacher import Teacher
from m3h_local.stages.vlm.model import VisionModel

# Enough to fill a batch of any model that reads pictures.
FEWEST_PICTURES = 16


class Pipeline:
    """Unless it is to keep its models, it frees them after each call, to make room for the classifier's."""

    def __init__(
        self,
        settings: Settings,
        *,
        keep_models: bool = False,
        vision: VisionModel | None = None,
        onlooker: Onlooker | None = None,
    ) -> None:
        self.settings, self.keep_models, self.onlooker = settings, keep_models, onlooker
        self.vision = vision or VisionModel(settings)
        self.reasons = settings.reasoner.engine != "none"
        self._reasons_from_text = settings.reasoner.engine == "comet"
        self._reader: TextReader | None = None

    def complete(
        self, memes: Sequence[Meme], ranks: Ranks = ALONE, *, quiet: bool = False, keep_pictures: bool = False
    ) -> list[Meme]:
        """Return every meme, in order; one that cannot be classified carries the cause in `error`.

        With `keep_pictures`, a meme that has a picture needs no words.
        """
        memes = self._run_models(self.as_supplied(memes), ranks)
        memes = [meme if keep_pictures and meme.image_hash else checked_for_words(meme) for meme in memes]
        if not quiet:
            self._notice_gaps(memes)
        return memes

    @cached_property
    def text_only(self) -> "Pipeline":
        """One that writes no reasoning. It shares the vision-language model, which may have to transcribe."""
        settings = self.settings.updated({"reasoner.engine": "none"})
        return Pipeline(settings, keep_models=self.keep_models, vision=self.vision, onlooker=self.onlooker)

    def _notice_gaps(self, memes: Sequence[Meme]) -> None:
        if refused := sum(meme.refused and not meme.error for meme in memes):
            log.warning(f"The reasoning of {count(refused, 'row')} is a refusal: the text alone is used.")
        bare = sum(not (m.error or m.refused or m.is_invented or any(m.sections)) for m in memes)
        if self.reasons and bare:
            log.warning(
                f"No reasoning and no image for {count(bare, 'row')}: the text alone is used. "
                "Pass --images DIR to add reasoning, or --reasoner none to skip this notice."
            )
        if mute := sum(not (meme.error or meme.ocr_text or meme.ocr_source) for meme in memes):
            log.warning(
                f"No text and no image for {count(mute, 'row')}: the reasoning alone is used. "
                "If the table has their text, name it with --column text=NAME."
            )

    def as_supplied(self, memes: Sequence[Meme]) -> list[Meme]:
        """The memes before any model runs: reasoning parsed, and whatever is to be redone removed."""
        redo = self.settings.redo
        redoes_pictures = "ocr" in redo or (bool(redo) and not self._reasons_from_text)
        if redoes_pictures and not any(meme.image for meme in memes):
            raise M3HError("--redo needs the pictures, and none was found. Pass --images DIR.")
        supplied = []
        for meme in memes:
            sections = parse_sections(meme.unparsed_reasoning) if meme.unparsed_reasoning else meme.sections
            if not self.reasons or "reasoning" in redo:
                sections, meme = Sections(), replace(meme, refused=False, cost=Cost())
            elif is_refusal(meme.unparsed_reasoning):
                # Some labels draw more refusals than others, so their wording would give the label away.
                sections, meme = Sections(), replace(meme, refused=True)
            source = meme.reasoning_source if any(sections) else ""
            meme = replace(meme, sections=sections, reasoning_source=source, unparsed_reasoning="")
            if "ocr" in redo:
                meme = replace(meme, ocr_text="", ocr_source="")
            if redoes_pictures and not meme.image and not meme.image_error:
                meme = replace(meme, image_error="--redo needs this row's image")
            lacking = not meme.ocr_source or (self.reasons and not source and not self._reasons_from_text)
            supplied.append(
                replace(meme, error=meme.image_error)
                if lacking and meme.image_error and not meme.error
                else meme
            )
        return supplied

    def reasoning_sources(self, memes: Sequence[Meme]) -> set[str]:
        """Where the memes' reasoning will come from, known before any is written."""
        return {
            self._reasoner.source if self.lacks_reasoning(meme) else meme.reasoning_source or "none"
            for meme in self.as_supplied(memes)
            if not meme.error and (meme.image or meme.ocr_text or any(meme.sections))
        }

    def needs_model(self, meme: Meme) -> bool:
        return _lacks_text(meme) or self.lacks_reasoning(meme)

    def _run_models(self, memes: list[Meme], ranks: Ranks) -> list[Meme]:
        if ranks.size > 1 and len(set(ranks.gather(digest([(m.id, m.image_hash) for m in memes])))) > 1:
            raise M3HError("The ranks read different inputs. Let the files stop changing, and start again.")
        hashes = {
            row: meme.image_hash or digest(meme.ocr_text)
            for row, meme in enumerate(memes)
            if self.needs_model(meme)
        }
        if not hashes:
            return memes
        steps, add = self._steps(memes, ranks), ranks.counters()
        wanting = list(filter(self.lacks_reasoning, memes))
        if wanting and isinstance(self._reasoner, Teacher):
            # Ahead of OCR, so that a bad key stops the command at once.
            self._reasoner.consult(wanting, ranks)
        queues = queues_by_hash(hashes, ranks.size, self.settings.reasoner.batch_size)
        progress, done = Progress("Read", len(hashes)), dict[int, Meme]()
        try:
            for rows in ranks.claim(queues, add):
                done.update(zip(rows, steps.apply([memes[row] for row in rows]), strict=True))
                progress.report(add("done", len(rows)))
        finally:
            if not self.keep_models:
                self.vision.unload()
                if wanting:
                    self._reasoner.unload()
        for others in ranks.gather(done):
            done |= others
        return [done.get(row, meme) for row, meme in enumerate(memes)]

    def _steps(self, memes: Sequence[Meme], ranks: Ranks) -> Steps:
        """Every model is found here, so that a missing one fails before any long work."""
        steps = []
        # The reader comes first: if the reasoner's model is to transcribe, that settles its precision.
        if any(map(_lacks_text, memes)):
            self._reader = self._reader or choose_reader(self.settings, self.vision, ranks)
            steps.append(Step(ocr_stage(self._reader), _lacks_text, partial(_with_text, self._reader.source)))
        if any(map(self.lacks_reasoning, memes)):
            fill = partial(_with_reasoning, self._reasoner.source)
            steps.append(Step(self._reasoner.stage(), self.lacks_reasoning, fill))
        reads_ahead = len(steps) > 1 and isinstance(self._reader, PaddleReader) and wants_gpu(self.settings)
        batch = self.settings.reasoner.batch_size
        window = batch * math.ceil(FEWEST_PICTURES / batch)
        return Steps(steps, self.settings.cache, window, self.onlooker, reads_ahead)

    @cached_property
    def _reasoner(self) -> Reasoner:
        return choose_reasoner(self.settings, self.vision)

    def lacks_reasoning(self, meme: Meme) -> bool:
        has_input = (meme.ocr_text or _lacks_text(meme)) if self._reasons_from_text else meme.image
        return self.reasons and bool(has_input) and not meme.error and not any(meme.sections)


def _lacks_text(meme: Meme) -> bool:
    return bool(meme.image) and not meme.error and not meme.ocr_source


def _with_text(source: str, meme: Meme, result: Result) -> Meme:
    return replace(meme, ocr_text=str(result["ocr_text"]), ocr_source=source)


def _with_reasoning(source: str, meme: Meme, result: Result) -> Meme:
    sections = Sections(*(str(result[name]) for name in Sections._fields))
    seconds, tokens = result.get("seconds"), result.get("tokens")
    cost = Cost(float(seconds) if seconds else None, int(tokens) if tokens else None)
    source = source if any(sections) else ""
    return replace(meme, sections=sections, reasoning_source=source, refused=False, cost=cost)
