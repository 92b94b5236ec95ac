"""Teaches the local vision-language model a teacher's reasoning."""

import math
import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from tqdm import tqdm

from m3h_local.classifier.bart.training.checkpoints import Checkpoints
from m3h_local.classifier.bart.training.engines import TorchEngine
from m3h_local.classifier.bart.training.trainer import learning_rate
from m3h_local.data.images.decode import picture_fault
from m3h_local.data.labelled import without_reposts
from m3h_local.data.labels import LeftOut
from m3h_local.data.loaded import Data, Source
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, RowError
from m3h_local.experiments.student import Student, check_can_learn
from m3h_local.files import digest
from m3h_local.notices import count, log
from m3h_local.records import Meme
from m3h_local.runtime.ranks import ALONE
from m3h_local.runtime.storage.atomic import staged
from m3h_local.runtime.storage.manifests import MANIFEST, check_output_folder, checksums, write_manifest
from m3h_local.settings import Settings, TrainingSettings, load_settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning.adapter import KIND, WEIGHTS_FILE, AdapterManifest
from m3h_local.stages.reasoning.prompt import SECTION_QUESTIONS
from m3h_local.stages.reposts import grouped
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.tasks import Task

# Raise it when the same rows and settings would give other weights.
DISTILL_VERSION = 1


@dataclass(frozen=True)
class Distillation:
    folder: Path
    training_rows: int
    held_out_rows: int
    # For each token of the teacher's held-out answers, in nats.
    loss_before: float
    loss_after: float
    left_out: dict[str, int]


def distill(
    data: Data | Source,
    *,
    task: str | Path | Task,
    out: str | Path,
    validation: Data | Source | None = None,
    settings: Settings | None = None,
    force: bool = False,
) -> Distillation:
    """Fit a LoRA adapter to the reasoning in `data`, for the setting `reasoner.adapter`.

    Each row needs its picture; labels are not read. Repeating a call resumes it.
    """
    task, settings, out = load_task(task), settings or load_settings(), Path(out).expanduser()
    check_output_folder(out, KIND, replace=force)
    vision, left_out = VisionModel(settings, in_floats=True), LeftOut()
    base = vision.stored  # Found and checked before the teacher is paid.
    check_can_learn(vision)
    training = _lessons(data, task, settings, left_out)
    held_out = [] if validation is None else _lessons(validation, task, settings, left_out)
    both = grouped([*training, *held_out], settings.cache)
    training, held_out = both[: len(training)], both[len(training) :]
    held_out = without_reposts(held_out, training, left_out)
    left_out.announce()
    if len({meme.group for meme in training}) < 2:
        raise M3HError(
            "Distilling needs two or more memes with a picture and a teacher's three sections. Give a table "
            "with reasoning and --images DIR, or pass --reasoner openai."
        )
    if not held_out:
        training, held_out = _hold_out(training, settings)
    log.info(f"Distilling on {count(len(training), 'row')}, with {len(held_out):,} held out.")

    student = Student(vision, settings)
    try:
        before = _mean_loss(student, held_out)
        rows = [[meme.image_hash, meme.ocr_text, meme.sections] for meme in training]
        recipe = [settings.distill.model_dump(), settings.reasoner.section_tokens, settings.seed]
        key = digest([DISTILL_VERSION, vision.earlier_identity, student.hardware.precision, recipe, rows])
        checkpoints = Checkpoints(settings.cache / "distill-checkpoints" / key, ALONE)
        with checkpoints.owned():
            _train(student, training, checkpoints, settings)
        after = _mean_loss(student, held_out)
    except torch.OutOfMemoryError as error:
        raise M3HError(
            "The GPU ran out of memory while distilling. Pass --set reasoner.quantization=nf4, or use a "
            "smaller reasoner.model."
        ) from error
    except FloatingPointError as error:
        raise M3HError(f"{error}, or a lower distill.learning_rate.") from error
    except RowError as error:
        raise M3HError(f"A row failed while distilling: {error}. Repeat the command.") from error
    if after >= before:
        log.warning("The held-out loss did not fall, so the adapter is unlikely to help.")
    manifest = AdapterManifest(
        base_model=base.title,
        base_revision=base.revision,
        questions=SECTION_QUESTIONS,
        teachers=sorted({meme.reasoning_source for meme in training}),
        training_rows=len(training),
        held_out_rows=len(held_out),
        loss_before=before,
        loss_after=after,
        settings={
            k: v for k, v in settings.flat().items() if k.startswith(("distill.", "reasoner.", "seed"))
        },
    )
    check_output_folder(out, KIND, replace=force)
    with staged(out) as draft:
        student.save(draft)
        write_manifest(draft, manifest.model_copy(update={"checksums": checksums(draft, but=["README.md"])}))
        shutil.copymode(draft / MANIFEST, draft / WEIGHTS_FILE)
    checkpoints.discard()
    return Distillation(out, len(training), len(held_out), before, after, left_out.counts)


def _lessons(data: Data | Source, task: Task, settings: Settings, left_out: LeftOut) -> list[Meme]:
    """Only the remote teacher may write what a row lacks: the student cannot teach itself."""
    pipeline, asks_teacher = Pipeline(settings), settings.reasoner.engine == "openai"
    memes = load(data, task, settings, with_labels=False).memes
    pairs = zip(memes, pipeline.as_supplied(memes), strict=True)
    memes = left_out.keep_usable(replace(meme, error=_fault(seen, asks_teacher)) for meme, seen in pairs)
    memes = left_out.keep_usable(pipeline.read(memes)) if memes else []
    return left_out.keep_usable(
        m if all(m.sections) else replace(m, error="a section is missing") for m in memes
    )


def _fault(meme: Meme, asks_teacher: bool) -> str:
    if meme.error or meme.image_error or not meme.image:
        return meme.error or meme.image_error or "no image (see --images)"
    return picture_fault(meme) if asks_teacher or any(meme.sections) else "no teacher's reasoning"


def _hold_out(memes: Sequence[Meme], settings: Settings) -> tuple[list[Meme], list[Meme]]:
    groups = sorted({meme.group for meme in memes})
    share = math.ceil(settings.training.validation_share * len(groups))
    held = set(random.Random(settings.seed).sample(groups, min(share, settings.distill.validation_rows)))
    return [meme for meme in memes if meme.group not in held], [meme for meme in memes if meme.group in held]


@torch.no_grad()
def _mean_loss(student: Student, memes: Sequence[Meme]) -> float:
    student.model.eval()
    loss = torch.cat([student.losses(meme) for meme in tqdm(memes, "held-out loss", unit="meme")]).mean()
    if not loss.isfinite():
        raise M3HError("The loss is not finite. Try --set precision=fp32, or a lower distill.learning_rate.")
    return float(loss)


def _train(student: Student, memes: Sequence[Meme], checkpoints: Checkpoints, settings: Settings) -> None:
    size, device = settings.distill.batch_size, student.hardware.device
    schedule = TrainingSettings(learning_rate=settings.distill.learning_rate)
    trained = [parameter for parameter in student.model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, schedule.learning_rate, weight_decay=schedule.weight_decay)
    engine = TorchEngine(student.model, optimizer, student.hardware, size, schedule.max_grad_norm)
    state, shuffler = checkpoints.restore(engine, device), random.Random(settings.seed)
    steps = math.ceil(settings.distill.epochs * len(memes) / size)
    # The last batch is filled from one more shuffle.
    passes = range(math.ceil(steps * size / len(memes)))
    order = [meme for _ in passes for meme in shuffler.sample(memes, len(memes))]
    student.model.train()
    done = state.progress.steps
    for step in tqdm(range(done, steps), "distilling", steps, initial=done, unit="step", smoothing=0.05):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(schedule, step, steps)
        for meme in order[step * size : (step + 1) * size]:
            engine.learn(student.losses(meme).mean())
        state.progress.steps += 1
        if state.progress.steps % settings.training.checkpoint_steps == 0 or state.progress.steps == steps:
            checkpoints.save(engine, state, device)
