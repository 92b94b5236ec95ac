"""The reasoner's answers for an experiment's memes. Every row that adds them gets the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from m3h_local.api.asking.pilot import Pilot
from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.codebook import Codebook
from m3h_local.classifier.answers import AnswerTerm
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.experiments.corpus import Corpus
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task


@dataclass(frozen=True)
class CorpusAnswers:
    # It has been calibrated without a label. Each fit chooses its weight.
    term: AnswerTerm
    memes: Sequence[Meme]

    @classmethod
    def of(cls, corpus: Corpus, task: Task, settings: Settings) -> "CorpusAnswers | None":
        """The rows that `train` would ask about are asked, and all that are scored."""
        labels, pipeline = corpus.labels(task), Pipeline(settings)
        questioner = Questioner(labels.outputs, pipeline)
        if not questioner.is_ready_for(corpus.memes):
            if settings.answers.ask == "auto" and not any(map(questioner.can_ask, corpus.memes)):
                log.info("No meme has a picture, so no row adds answers. --set answers.ask=always would.")
            return None
        pipeline.find_models(corpus.memes)
        pipeline.choose_embedder(corpus.memes, task)
        pilot = Pilot(questioner, Codebook(labels, pipeline).head())
        learnt = [
            corpus.memes[row] for split in ("training", "validation") for row in corpus.splits.get(split, ())
        ]
        training_rows = len(corpus.splits["training"]) if "validation" in corpus.splits else 0
        rows, term = pilot.with_labels(TrainingSet.of(labels, Features(learnt), training_rows))
        memes = [*rows.memes, *corpus.memes[len(learnt) :]]
        scored = [row for row in corpus.scored if questioner.can_ask(memes[row])]
        for row, meme in zip(scored, pilot.answered([memes[row] for row in scored]), strict=True):
            memes[row] = meme
        pipeline.pool.release()
        return cls(term, memes) if term else None

    def added_to(self, memes: Sequence[Meme]) -> list[Meme]:
        return [replace(meme, answers=own.answers) for meme, own in zip(memes, self.memes, strict=True)]
