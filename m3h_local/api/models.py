"""Gathers models for a machine with no network, and checks them there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from m3h_local.api.asking.questioner import wants_answers
from m3h_local.classifier.run.continuation import revisions, settings_to_predict
from m3h_local.classifier.run.store import Run, load_run
from m3h_local.errors import M3HError, ModelAbsentError, ModelUnavailableError
from m3h_local.notices import log
from m3h_local.runtime.models.bundle import Bundle, BundledModel
from m3h_local.runtime.models.store import locate
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.features.registry import EXTRACTORS
from m3h_local.stages.ocr.scripts import SETTING, script_models


@dataclass(frozen=True)
class Need:
    name: str
    setting: str
    revision: str | None = None
    # What happens without it, if the work can go on.
    fallback: str = ""


@dataclass(frozen=True)
class FetchedModel:
    name: str
    revision: str
    bytes: int


@dataclass(frozen=True)
class Verification:
    models: list[FetchedModel]
    # Each faulty file, by its path in the folder, to its fault. Empty when all is sound.
    faults: dict[str, str]


def needed_models(settings: Settings, run: str | Path | Run | None) -> list[Need]:
    """What it takes to go from images to labels with these settings, or with this run."""
    run = None if run is None else load_run(run)
    machine, settings = settings, settings_to_predict(run, settings) if run else settings
    # Pictures are screened for self-harm, though the run may not read them.
    screens = bool(
        run and "picture" not in run.manifest.models and machine.flag_sensitive and machine.picture.model
    )
    settings = settings.updated({"picture.model": machine.picture.model} if screens else {}, chosen=False)
    asks = wants_answers(settings) and settings.reasoner.engine != "openai"
    asks &= not run or run.classifier.weighs_answers or settings.answers.ask == "always"
    wanted = {
        "ocr.detection_model": settings.ocr.engine != "vlm",
        "ocr.recognition_model": settings.ocr.engine != "vlm",
        "reasoner.model": settings.reasoner.engine == "local" or settings.ocr.engine != "paddle" or asks,
        "comet.model": settings.reasoner.engine == "comet",
        **{f"{kind.role}.model": kind.is_wanted(settings) for kind in EXTRACTORS if kind.role},
        **({"picture.model": True} if screens else {}),
        "multilingual.model": settings.multilingual.model not in ("", settings.embedder.model),
        "classifier.model": settings.classifier.head != "linear",
    }
    fallbacks = {
        f"{kind.role}.model": "pictures are not looked at"
        for kind in EXTRACTORS
        if kind.is_dispensable(settings)
    }
    fallbacks["multilingual.model"] = "captions in other languages are poorly labelled"
    scripts = script_models(settings) if settings.ocr.engine != "vlm" else {}
    unread = "" if settings.ocr.languages else "writing in its script goes unread"
    if settings.ocr.may_fall_back:
        fallbacks |= {
            key: "the vision-language model transcribes" for key in wanted if key.startswith("ocr.")
        }
    return [
        Need(
            settings.flat()[setting],
            setting,
            revisions(run, settings).get(setting.partition(".")[0]),
            fallbacks.get(setting, ""),
        )
        for setting, is_wanted in wanted.items()
        if is_wanted
    ] + [Need(name, SETTING, fallback=unread) for name in scripts.values()]


def fetch_models(
    out: str | Path,
    *,
    run: str | Path | Run | None = None,
    add: Sequence[str] = (),
    settings: Settings | None = None,
) -> list[FetchedModel]:
    """Copy into `out` the models that the settings or the run need, and those in `add`.

    It adds to a folder that exists, and mends a damaged copy. One model that cannot be had stops no other.
    """
    settings = settings or load_settings()
    needs = [*needed_models(settings, run), *(Need(name, "SETTING") for name in add)]
    bundle = Bundle.create(Path(out).expanduser().resolve())
    if settings.models and settings.models.resolve() == bundle.folder:
        settings = settings.updated({"models": None})  # One config file may serve both machines.
    fetched, failures = [], []
    for need in needs:
        log.info(f"Fetching {need.name}.")
        try:
            stored = locate(need.name, need.setting, settings, need.revision)
        except ModelUnavailableError as error:
            if need.fallback and isinstance(error, ModelAbsentError):
                log.warning(f"{need.name} cannot be had, so {need.fallback}.")
            else:
                failures.append(error)
            continue
        if need.revision not in (None, stored.revision):
            failures.append(
                ModelUnavailableError(f"{need.name} has changed since the run was trained. Restore it.")
            )
            continue
        model = bundle.add(need.name, stored.revision, stored.folder, is_default=need.revision is None)
        fetched.append(_summary(model))
    if failures:
        for failure in failures[1:]:
            log.warning(str(failure))
        raise M3HError(f"{failures[0]} The models that could be had are in {out}.")
    return fetched


def verify_models(folder: str | Path) -> Verification:
    """Compare every file in a folder of models with its checksum."""
    bundle = Bundle(Path(folder).expanduser())
    if not bundle.models:
        raise M3HError(f"{folder} holds no models. Run `m3h models fetch --out {folder}` to its end.")
    faults = {file: fault for model in bundle.models for file, fault in bundle.faults(model)}
    return Verification(list(map(_summary, bundle.models)), faults)


def _summary(model: BundledModel) -> FetchedModel:
    return FetchedModel(model.name, model.revision, model.size)
