"""Chooses the head for a training whose command names none."""

from m3h_local.classifier.run.store import Run
from m3h_local.notices import log
from m3h_local.runtime.devices import wants_gpu
from m3h_local.settings import Settings

# The beginnings of the keys that only BART reads. Whoever sets one wants it trained.
_OF_BART = (
    "classifier.", "tensorboard", "retrieval.examples", "training.epochs", "training.batch_",
    "training.device_batch_size", "training.learning_rate", "training.schedule", "training.weight_decay",
    "training.max_grad_norm", "training.checkpoint_steps", "training.reasoning_dropout",
)  # fmt: skip


def with_head(settings: Settings, given: Settings, earlier: Run | None, *, is_launched: bool) -> Settings:
    """`given` are the command's own settings, and `settings` have those of the earlier run too."""
    if "classifier.head" in given.chosen:
        return settings
    wants_bart = is_launched or any(key.startswith(_OF_BART) for key in given.chosen)
    if wants_bart and settings.classifier.head == "linear":
        log.info("The run had no BART, which this command adds. --head linear skips it.")
        return settings.updated({"classifier.head": "blend"}, chosen=False)
    is_kept = earlier and earlier.manifest.settings["preset"] == settings.preset
    if is_kept or wants_bart or settings.preset != "cpu" or wants_gpu(settings):
        return settings
    log.info("Without a GPU, only the linear head is trained. --head blend adds BART.")
    return settings.updated({"classifier.head": "linear"}, chosen=False)
