"""Runs the costly stages ahead of training or prediction, and stores their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.loaded import Data, Source
from m3h_local.data.prepared import KIND, PreparedManifest, write_prepared
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.files import digest
from m3h_local.records import Meme
from m3h_local.runtime.devices import as_when_transcribing, choose_hardware, reasoner_precision
from m3h_local.runtime.ranks import ALONE, join_launch
from m3h_local.runtime.storage.manifests import check_output_folder, read_manifest, stored_format
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.cache.tally import tallied
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.stages.supplied import announce_unread
from m3h_local.tasks import Task

_BATCH_IN_STORED_DIGESTS = {"cpu": 8, "gpu": 2, "paper": 4}
# Of `Meme`. Stored digests rest on this list, so a new field never joins it.
_FIELDS_IN_DIGESTS = (
    "id", "place", "labels", "image", "image_hash", "ocr_text", "ocr_source", "unparsed_reasoning",
    "sections", "reasoning_source", "group", "image_error", "error",
)  # fmt: skip


@dataclass(frozen=True)
class Preparation:
    folder: Path
    n: int
    # Id to cause. These rows are stored too, and tried again wherever their image is at hand.
    failed: dict[str, str]


@tallied()
def prepare(
    data: Data | Source,
    *,
    task: str | Path | Task,
    out: str | Path,
    settings: Settings | None = None,
    force: bool = False,
    launched: bool = False,
) -> Preparation:
    """Write every row with its text, reasoning and vectors to `out`, which then serves as data.

    With `launched`, every rank of a `deepspeed` launch calls this, and the first writes.
    """
    task, settings, out = load_task(task), settings or load_settings(), Path(out).expanduser()
    ranks = join_launch(choose_hardware(settings).device, training=False) if launched else ALONE
    loaded = load(data, task, settings)
    request = request_digest(loaded.memes, settings)
    earlier = request_digest(loaded.memes, settings, as_earlier=True)
    ours = (request, earlier, request_digest(loaded.memes, as_when_transcribing(settings)))
    check_output_folder(out, KIND, replace=force or _was_prepared_by(out, ours))
    if loaded.is_labelled(task):
        resolve_labels(loaded.memes, task, loaded.name, LeftOut())  # A bad label fails before the long work.
    # Its vectors are kept for any machine and run, so they are the embedder's own.
    exact = {"embedder.quantization": "none", "multilingual.model": "", "round_vectors": False}
    pipeline = Pipeline(settings.updated(exact))
    pipeline.find_models(loaded.memes, ranks)
    announce_unread(read := pipeline.read(loaded.memes, ranks))
    features = pipeline.features(grouped(read, settings.cache), ranks).checked()
    memes, embedder, picture = features.memes, pipeline.models["embedder"], pipeline.models.get("picture")
    manifest = PreparedManifest(
        task=task.name,
        labels_from_folders=loaded.labels_from_folders,
        embedder=embedder.title,
        embedder_revision=embedder.revision,
        picture_model=picture.title if picture else "",
        picture_revision=picture.revision if picture else "",
        request=request,
    )
    if ranks.is_first:
        check_output_folder(out, KIND, replace=force or _was_prepared_by(out, ours))  # Hours have passed.
        write_prepared(out, memes, features.by_name, manifest)
    return Preparation(out, len(memes), {meme.id: meme.error for meme in memes if meme.error})


def request_digest(memes: Sequence[Meme], settings: Settings, *, as_earlier: bool = False) -> str:
    """Of the input and the settings in use. One that is not in use must leave it as it is."""
    stages = settings.model_dump(include={"ocr", "reasoner", "embedder", "redo"})
    stages["reasoner"]["quantization"] = settings.reasoner.quantization_in_earlier_keys
    if not as_earlier and settings.reasoner.engine == "local" and any(meme.image for meme in memes):
        stages["reasoner"] |= reasoner_precision(settings)
    del stages["embedder"]["quantization"]
    if not settings.reasoner.adapter:
        del stages["reasoner"]["adapter"]
    for name in ("detection_pixels", "script_model", "languages"):
        if f"ocr.{name}" not in settings.chosen:
            del stages["ocr"][name]
    if "reasoner.batch_size" not in settings.chosen:
        stages["reasoner"]["batch_size"] = _BATCH_IN_STORED_DIGESTS[settings.preset]
    if settings.reasoner.engine == "openai":
        stages["teacher"] = (
            settings.teacher.model_dump(include={"model", "temperature", "top_p"}) | settings.teacher.effort
        )
    if settings.reasoner.engine == "comet":
        stages["comet"] = settings.comet.model_dump()
    return digest([[[getattr(meme, name) for name in _FIELDS_IN_DIGESTS] for meme in memes], stages])


def _was_prepared_by(folder: Path, requests: Sequence[str]) -> bool:
    """Repeating a command is how its failed rows are tried again, so that needs no --force."""
    return stored_format(folder) == KIND and read_manifest(folder, PreparedManifest).request in requests
