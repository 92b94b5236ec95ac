"""Makes a run of a classifier that has just been built."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.run.manifest import DataRecord, ModelRecord, RunManifest, library_versions
from m3h_local.classifier.run.store import BART_FILES, Run
from m3h_local.classifier.run.training_data import SeenRows, TrainingData
from m3h_local.classifier.styles import styles_of
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.labels import LeftOut
from m3h_local.data.languages import language_counts
from m3h_local.files import digest
from m3h_local.records import Meme
from m3h_local.runtime.models.store import StoredModel
from m3h_local.settings import Settings
from m3h_local.stages.features.registry import recorded_settings


def run_of(classifier: Classifier, settings: Settings, models: Mapping[str, StoredModel]) -> Run:
    """`models` are the pretrained ones behind its features and heads, by role."""
    bart, definitions = classifier.heads.get("bart"), classifier.definitions
    manifest = RunManifest(
        task=classifier.labels.task,
        learnt_none=classifier.labels.learns_none,
        scores_none=classifier.labels.scores_none,
        seed=settings.seed,
        settings=recorded_settings(settings, models, is_indexed=classifier.retriever is not None),
        chosen_settings=sorted(settings.chosen),
        models={role: ModelRecord(name=own.name, revision=own.revision) for role, own in models.items()},
        label_counts=dict(classifier.label_counts),
        reasoning_sources=list(classifier.reasoning_sources),
        decision=classifier.decision,
        weighing=classifier.weighing,
        answers=classifier.answers,
        familiarity_threshold=classifier.familiarity_threshold,
        adapted_to=definitions.adapted_to if definitions else 0,
        bart=getattr(bart, "record", None),
        libraries=library_versions(),
    )
    folder = getattr(bart, "folder", None)
    return Run(
        manifest, classifier, {name: (folder / name).read_bytes() for name in BART_FILES} if folder else {}
    )


def with_rows(run: Run, rows: TrainingSet, left_out: LeftOut, settings: Settings) -> Run:
    """The run with all that it records of the rows that it was fitted to."""
    validation, seen, views = run.classifier.validation, rows.training.memes, rows.where(rows.view == "extra")
    assert validation
    background = rows.background.memes if rows.background else ()
    data = {"training": rows.training.own.memes, "validation": rows.validation.own.memes}
    data |= {"views": views.memes, "background": background}
    record = {
        "data": {name: _record(memes) for name, memes in data.items() if memes},
        "left_out": left_out.counts,
        "left_out_rows": left_out.rows,
        "ocr_sources": sorted({meme.ocr_source for meme in seen} - {""}),
        "languages": language_counts(rows.own.memes),
        "styles": styles_of(seen),
        "validation_macro_f1": validation.macro_f1,
        "cross_validated_macro_f1": validation.cross_validated_macro_f1,
        "never_predicted": validation.never_predicted,
        "keeps_rows": settings.retrieval.index,
    }
    return replace(
        run,
        manifest=run.manifest.model_copy(update=record),
        tuned_on=SeenRows.of(rows.validation.memes),
        viewed=SeenRows.of([*(views.training.memes if run.examples else seen), *background]),
        training_data=TrainingData.of(rows) if settings.retrieval.index else None,
    )


def _record(memes: Sequence[Meme]) -> DataRecord:
    content = [[meme.id, meme.labels, meme.text, meme.sections] for meme in memes]
    return DataRecord(rows=len(memes), digest=digest(content))
