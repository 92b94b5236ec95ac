"""The features that a classifier is shown, and whether they and this machine's models suit it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.run.store import Run
from m3h_local.data.languages import UNKNOWN, UNREAD, language_counts
from m3h_local.errors import M3HError
from m3h_local.notices import some
from m3h_local.records import NOTHING_TO_READ, Meme
from m3h_local.runtime.models.store import StoredModel
from m3h_local.stages.features.blocks import EMBEDDINGS, PICTURE, TEXT_EMBEDDING, Features
from m3h_local.stages.pipeline import Pipeline

NO_PICTURE = "it has no picture, and the run has learnt from pictures alone"
ONLY_UNREAD = "its writing could not be read, and this classifier does not judge by pictures"
ONLY_A_PICTURE = (
    "it has no words, and the run has not learnt from pictures. Label such memes with `m3h label`, and add "
    "them with `m3h train --from`; or label them from definitions, with --task in place of --run"
)


def features_for(
    classifier: Classifier, run: Run | None, pipeline: Pipeline, memes: Sequence[Meme]
) -> Features:
    """Of memes that have been read."""
    features = pipeline.features(list(map(classifier.view_of, memes)))
    if run:
        _check_widths(run, pipeline, features)
    return _readable(classifier, features, bool(run and "picture" not in run.manifest.models))


def _readable(classifier: Classifier, features: Features, lacks_picture_model: bool) -> Features:
    """With an error on each meme that has nothing that the classifier reads."""
    linear, definitions = classifier.heads.get("linear"), classifier.definitions
    needs_picture = isinstance(linear, KernelRidgeHead) and not linear.reads_words
    is_compared = classifier.basis == "labels" or bool(definitions and definitions.picture_map.size)
    memes = []
    for meme, is_seen in zip(features.memes, features.have("picture") & is_compared, strict=True):
        if is_seen or meme.error:
            memes.append(meme)
        elif not (meme.text or any(meme.sections)):
            cause = ONLY_A_PICTURE if meme.image_hash and lacks_picture_model else NOTHING_TO_READ
            memes.append(replace(meme, error=ONLY_UNREAD if meme.unread_text else cause))
        else:
            memes.append(replace(meme, error=NO_PICTURE) if needs_picture else meme)
    return replace(features, memes=memes)


def _check_widths(run: Run, pipeline: Pipeline, features: Features) -> None:
    classifier, widths = run.classifier, dict[str, int]()
    if definitions := classifier.definitions:
        maps = {TEXT_EMBEDDING: definitions.text_map, PICTURE: definitions.picture_map}
        widths |= {block.name: own.shape[1] - 1 for block, own in maps.items() if own.size}
    if isinstance(linear := classifier.heads.get("linear"), KernelRidgeHead):
        widths |= {name: own.shape[1] for name, own in linear.anchors.items()}
    if classifier.retriever:
        widths |= {block.name: classifier.retriever.vectors.shape[2] for block in EMBEDDINGS}
    for extractor in pipeline.extractors:
        found = {block.name: features.blocks[block].shape[1] for block in extractor.blocks}
        if any(width and width != widths.get(name, width) for name, width in found.items()):
            role, trained = extractor.role, run.manifest.models[extractor.role].name
            raise M3HError(f"{extractor.stored.name} is not the run's {role}. Use {trained} or a copy of it.")


def model_notices(run: Run, models: Mapping[str, StoredModel]) -> Iterator[str]:
    for role, stored in models.items():
        if stored.revision != (record := run.manifest.models[role]).revision:
            yield (
                f"The run's {role} was {record.name} at {record.revision}. "
                f"Results are valid only if {stored.name} is a copy of it."
            )


def language_notices(run: Run, memes: Sequence[Meme]) -> Iterator[str]:
    settings, learnt = run.manifest.settings, run.languages
    others = {code: n for code, n in language_counts(memes).items() if code not in (*learnt, UNKNOWN, UNREAD)}
    is_bridged = "multilingual.model" in settings
    if not others or (is_bridged and not run.manifest.data):
        return
    listed = some([f"{code} {number:,}" for code, number in others.items()])
    fix = (
        "Label some of them, and add those with `m3h train --from RUN --add FILE`."
        if is_bridged
        else "It is older than the multilingual embedder. To have that, train or save it again."
    )
    yield (
        f"The run was {'trained on' if run.manifest.data else 'made for'} memes in {', '.join(learnt)}, and "
        f"{sum(others.values()):,} of these are in another language ({listed}). "
        f"Their labels are less sure. {fix}"
    )


def source_notices(classifier: Classifier, sources: set[str]) -> Iterator[str]:
    learnt, forced = classifier.reasoning_sources, classifier.reasoning_weight
    if learnt and (others := sources - set(learnt)):
        yield (
            f"The run was trained on reasoning from {', '.join(learnt)}, but this "
            f"input's is {', '.join(sorted(others))}. Expect lower accuracy than its scores show."
        )
    if not classifier.weighing:
        if forced is not None:
            yield "The run does not weigh its sources, so reasoning_weight is not used."
        return
    for source in sorted(sources - {"none"}):
        if (weight := classifier.weighing.of_source(source, forced)) == 0:
            yield f"Reasoning from {source} has no weight: the labels rest on the text alone."
        elif weight < 1:
            yield f"Reasoning from {source} has a weight of {weight:g}, and the text alone the rest."
