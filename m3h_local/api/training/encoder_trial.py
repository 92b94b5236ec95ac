"""Tries the encoder on some of the rows, since pictures often leave it nothing to add."""

from m3h_local.classifier.calibration import log_likelihood
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.files import digest
from m3h_local.notices import log
from m3h_local.runtime.ranks import Ranks
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.encoder_states import Encoder
from m3h_local.stages.pipeline import Pipeline

# With fewer rows, a useful encoder often shows no gain. With reasoning, it does so even with this many.
TRIAL_ROWS = 600
# In the mean log-likelihood of a row that was left out.
LEAST_GAIN = 0.005


def is_encoder_idle(rows: TrainingSet, pipeline: Pipeline, ranks: Ranks) -> bool:
    """Every rank must call this. It is false wherever a trial would save little, or could mislead."""
    settings, own = pipeline.settings, rows.training.own
    if not {"encoder", "picture"} <= pipeline.models.keys() or "encoder.model" in settings.chosen:
        return False
    by_content = sorted(own.memes, key=lambda meme: digest([meme.image_hash, meme.text, meme.labels]))
    memes = list({meme.group: meme for meme in by_content}.values())
    if len(memes) < 2 * TRIAL_ROWS or rows.has_reasoning.any() or not all(m.image_hash for m in memes):
        return False
    features, task = pipeline.features(memes[:TRIAL_ROWS], ranks), rows.labels.outputs
    truth = task.indicators(meme.labels for meme in features.memes)

    def likelihood(seen: Features) -> float:
        groups, penalty = [meme.group for meme in seen.memes], settings.training.linear_penalty
        _, logits = fit_head(seen, truth, groups, penalty, multi_label=task.multi_label)
        return log_likelihood(logits.astype(float), truth, task.multi_label) / len(truth)

    others = Features(features.memes, {b: v for b, v in features.blocks.items() if b not in Encoder.blocks})
    if is_idle := ranks.from_first(lambda: likelihood(features) - likelihood(others) < LEAST_GAIN):
        log.info(
            f"On {TRIAL_ROWS} of the rows the encoder adds nothing, so the run goes without it. "
            f"To keep it, pass --set encoder.model={settings.encoder.model}."
        )
    return is_idle
