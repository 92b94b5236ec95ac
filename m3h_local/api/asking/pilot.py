"""Tries the reasoner on a few memes, to learn what its answers are worth before many are asked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.codebook import representatives, starter_of
from m3h_local.classifier.answers import AGREEMENTS, AnswerTerm, centred_answers, trust_of
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.files import digest
from m3h_local.notices import count, log
from m3h_local.records import Floats, Meme
from m3h_local.tasks import unrelated_captions

# The pilot grows through these sizes until the answers plainly agree with the definitions, or plainly do not.
SIZES = (48, 96, 192)
# Fewer memes than this are joined by as many of the shipped captions.
FEWEST_MEMES = 24
# A training asks about no more rows, since it has only the answers' weight to learn.
MOST_TRAINING_ROWS = 300
# The captions for each of a starter's labels, and the AUROCs on them from no trust to full.
STARTER_CAPTIONS, STARTER_AUROCS = 4, (0.85, 0.95)


@dataclass(frozen=True)
class Finding:
    # Its weight is that for definitions alone. None if nothing was learnt of the model.
    term: AnswerTerm | None = None
    # The memes that it was tried on, with their answers.
    tried: Sequence[Meme] = field(default_factory=list)


@dataclass(frozen=True)
class Pilot:
    questioner: Questioner
    definitions: DefinitionsHead

    def without_labels(self, collection: Sequence[Meme]) -> Finding:
        """The starter comes first, so that a model which fails there is asked about no meme."""
        trust, basis = self._starter_trust()
        if not (trust or self.questioner.asks_all):
            self._announce(trust, basis)
            return Finding()
        self.questioner.announce()
        sample = _in_pilot_order(representatives(collection), self.questioner)
        for size in SIZES:
            finding, agreement = self._calibrated(*self._asked(sample[:size]), trust)
            if size >= len(sample) or not 0 < agreement < AGREEMENTS[1]:
                break
        if trust_of(agreement) < trust or trust == 1:
            size = len(finding.tried)
            tried = " and ".join(
                [count(size, "meme")] * bool(size) + ["some shipped captions"] * (size < FEWEST_MEMES)
            )
            trust = trust_of(agreement)
            verb = "agree" if trust == 1 else "agree only weakly" if trust else "do not agree"
            basis = f"on {tried} they {verb} with the definitions"
        if finding.term:
            self._announce(trust, basis)
        return finding

    def with_labels(self, rows: TrainingSet) -> tuple[TrainingSet, AnswerTerm | None]:
        """The rows with answers for some, and the term whose weight they are to choose."""
        # BART alone is judged on the validation rows only.
        own = rows.validation.own if self.questioner.settings.classifier.head == "bart" else rows.own
        self.questioner.announce()
        asked, matches = self._asked(_in_pilot_order(own.memes, self.questioner)[:MOST_TRAINING_ROWS])
        if not any(meme.answers for meme in asked):
            return rows, None
        answers = {(meme.image_hash, meme.ocr_text): meme.answers for meme in asked}
        # Every view of a meme gets the answers about its own.
        pairs = zip(own.origin, own.memes, strict=True)
        by_origin = {origin: answers.get((m.image_hash, m.ocr_text), {}) for origin, m in pairs}
        memes = [
            replace(m, answers=by_origin.get(at, {})) for at, m in zip(rows.origin, rows.memes, strict=True)
        ]
        finding, _ = self._calibrated(asked, matches, self._starter_trust()[0])
        return replace(rows, features=replace(rows.features, memes=memes)), finding.term

    def answered(self, memes: Sequence[Meme]) -> list[Meme]:
        return self._asked(memes)[0]

    def _asked(self, memes: Sequence[Meme]) -> tuple[list[Meme], Floats]:
        """With their answers, and their matches to the definitions."""
        head, pipeline = self.definitions, self.questioner.pipeline
        if not memes:
            return [], np.zeros((0, len(head.cutoffs)), np.float32)
        features = pipeline.features(list(map(head.view_of, memes)), roles=("embedder", "picture"))
        matches = head.matches(features)
        return self.questioner.ask(memes, head.choice(matches, features).astype(float)), matches

    def _calibrated(self, memes: list[Meme], matches: Floats, most_trust: float) -> tuple[Finding, float]:
        panel, questioner = memes, self.questioner
        if len(memes) < FEWEST_MEMES:
            captions = unrelated_captions()[:: len(unrelated_captions()) // FEWEST_MEMES][:FEWEST_MEMES]
            more, theirs = self._asked([Meme(own, ocr_text=own) for own in captions])
            panel, matches = [*memes, *more], np.vstack([matches, theirs])
        if not any(meme.answers for meme in panel):
            return Finding(), 0.0
        model = questioner.pipeline.answering.model
        term, agreement = AnswerTerm.calibrated(model, questioner.questions, panel, matches.astype(float))
        for (label, question), scale in zip(term.questions.items(), term.scales, strict=True):
            if not scale and any(question in meme.answers for meme in panel):
                questioner.warn_once(
                    f"The answers for {label} go against its definition, and are not used. "
                    "Reword its question."
                )
        return Finding(term.with_weight(min(most_trust, trust_of(agreement))), memes), agreement

    def _starter_trust(self) -> tuple[float, str]:
        """The definitions have learnt from the starter, so it must judge the answers by themselves."""
        questioner, labels = self.questioner, list(self.questioner.questions)
        starter = starter_of(questioner.outputs, questioner.settings)
        by_label = [[meme for meme in starter if meme.labels == (label,)] for label in labels]
        memes = [
            meme
            for own in by_label
            for meme in own[:: max(1, len(own) // STARTER_CAPTIONS)][:STARTER_CAPTIONS]
        ]
        answers = centred_answers(questioner.ask_everything(memes), questioner.questions)
        if not memes or np.isnan(answers).any():
            return 1.0, ""
        truth = np.array([[label in meme.labels for meme in memes] for label in labels])
        auroc = np.mean([own[has, None] > own[~has] for own, has in zip(answers.T, truth, strict=True)])
        basis = f"on {len(memes)} of the starter's captions they have an AUROC of {auroc:.2f}"
        return float(np.interp(auroc, STARTER_AUROCS, (0, 1))), basis

    def _announce(self, trust: float, basis: str) -> None:
        questioner = self.questioner
        weight = f"a weight of {trust:.2g} out of 1" if trust else "no weight"
        more = "" if trust or questioner.asks_all else " No more are asked."
        model = questioner.pipeline.answering.model[0].partition(":")[2]
        log.info(f"The answers of {model} get {weight}: {basis}.{more}")


def _in_pilot_order(memes: Sequence[Meme], questioner: Questioner) -> list[Meme]:
    """By content, so that every command and every round tries the same memes and finds them cached."""
    memes = sorted(filter(questioner.can_ask, memes), key=lambda m: m.image_hash or digest(m.ocr_text))
    if questioner.waits:
        return memes
    cached = questioner.cached(memes)
    questioner.has_gaps |= not all(meme.answers for meme in cached[: SIZES[0]])
    return [meme for meme in cached if meme.answers]
