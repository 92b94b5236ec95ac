"""What carries over from a run, to predict with it or to go on training."""

from m3h_local.classifier.run.store import Run
from m3h_local.notices import count, log
from m3h_local.settings import FOLDER_SETTINGS, Settings
from m3h_local.stages.features.registry import QUANTIZED, optional_roles

# The beginnings of the keys that define a run, beside those of its optional models.
_FIXED_SETTINGS = (
    "classifier.",
    "embedder.model",
    "embedder.quantization",
    "multilingual.",
    "post_text",
    "retrieval.examples",
    "retrieval.votes",
    "retrieval.index",
    "round_vectors",
)
# The beginnings of the keys that shape what is learnt. Any other carries over only if the user chose it.
_RECIPE = (
    "seed", "classifier.", "training.", "embedder.", "encoder.", "picture.", "definitions.", "retrieval.",
    "multilingual.", "reasoner.engine",
)  # fmt: skip
# They belong to one machine or one command.
_NEVER_KEPT = (*FOLDER_SETTINGS, "preset", "device", "precision", "redo", "reason_for", "teacher.")
# A run records these as off when its rows had no picture or no words. The new rows may have some.
_OFF_IF_UNUSED = ("picture.model", "retrieval.index")


def settings_to_predict(run: Run, machine: Settings) -> Settings:
    """The machine's settings, with those that define the model taken from the run."""
    machine = _for_its_embedder(run, machine)
    fixed = (*_FIXED_SETTINGS, *(f"{role}." for role in optional_roles()))
    values: dict[str, object] = {f"{role}.model": "" for role in (*optional_roles(), "multilingual")}
    # As in every run that does not record them.
    values |= {**dict.fromkeys(QUANTIZED, "none"), "post_text": [], "round_vectors": False}
    values |= {key: value for key, value in run.manifest.settings.items() if key.startswith(fixed)}
    values |= {f"{role}.model": model.name for role, model in run.manifest.models.items()}
    asked = machine.flat()
    for key in sorted(machine.chosen & values.keys()):
        if key.endswith(".model") and values[key] and asked[key]:  # A copy of the run's model.
            del values[key]
        elif asked[key] != values[key] and (key != "picture.model" or values[key]):
            log.warning(f"The run was trained with {key}={values[key]}, so {asked[key]} is not used.")
    if not run.manifest.reasoning_sources and "reasoner.engine" not in machine.chosen:
        values["reasoner.engine"] = "none"
    return machine.updated(values, chosen=False)


def _for_its_embedder(run: Run, machine: Settings) -> Settings:
    """Where the user names a copy of each embedder, a multilingual run must not be given the English one."""
    stored, named = run.manifest.settings, machine.multilingual.model
    if (
        stored.get("multilingual.model") == stored["embedder.model"]
        and "multilingual.model" in machine.chosen
    ):
        return machine.updated({"embedder.model": named} if named else {})
    return machine


def revisions(run: Run | None, settings: Settings) -> dict[str, str]:
    """By role, those that the run was trained on, unless the settings name another model."""
    named, models = settings.flat(), run.manifest.models if run else {}
    return {role: own.revision for role, own in models.items() if named[f"{role}.model"] == own.name}


def kept_settings(run: Run, machine: Settings) -> Settings:
    """The run's settings, under those that the user has chosen now. Another preset replaces them all."""
    stored, chosen = run.manifest.settings, set(run.manifest.chosen_settings)
    # Its rows have kept nothing else of their posts.
    if fields := stored.get("post_text"):
        if "post_text" in machine.chosen and (asked := list(machine.post_text)) != fields:
            log.warning(f"The run was trained with post_text={fields}, so {asked} is not used.")
        machine = machine.updated({"post_text": fields}, chosen=False)
    if "preset" in machine.chosen and machine.preset != stored["preset"]:
        return machine
    machine = _for_its_embedder(run, machine)
    kept = {
        key: stored[key]
        for key in stored.keys() & machine.flat().keys() - machine.chosen
        if (key.startswith(_RECIPE) or key in chosen) and not key.startswith(_NEVER_KEPT)
        if stored[key] or key in chosen or key not in _OFF_IF_UNUSED
    }
    # Only the command itself may ask for the remote teacher.
    if kept.get("reasoner.engine") == "openai":
        del kept["reasoner.engine"]
    # A run that has learnt from pictures must not go on without their model.
    chosen |= {"picture.model"} if "picture" in run.manifest.models else set()
    settings = machine.updated(kept, chosen=False)
    return settings.updated({key: kept[key] for key in chosen & kept.keys()})


def unkept_data(run: Run) -> dict[str, str]:
    """By flag, what the run learnt from and cannot give back."""
    data = run.manifest.data
    if run.training_data or not data:
        return {}
    rows = data["training"].rows + data["validation"].rows
    pictures = ", with --images DIR if the table does not name the pictures" * (
        "picture" in run.manifest.models
    )
    missing = {"--train": f"its {count(rows, 'labelled row')}{pictures}"}
    for flag, part, noun in (("--background", "background", "off-topic meme"), ("--view", "views", "view")):
        missing |= {flag: f"its {count(data[part].rows, noun)}"} if part in data else {}
    return missing


def advice_on_unkept(run: Run, missing: dict[str, str]) -> str:
    cause = (
        "keeps no captions" if not run.examples else "was stored by a release that kept only some of its data"
    )
    wanted = "; ".join(f"{flag} DATA for {what}" for flag, what in missing.items())
    return f"The run {cause}, so `m3h train --from` needs {wanted}."
