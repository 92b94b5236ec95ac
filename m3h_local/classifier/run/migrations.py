"""Reads what earlier versions of the run's format stored."""

import numpy as np

from m3h_local.classifier.ridge.kernels import Arrays
from m3h_local.classifier.ridge.tfidf import KINDS
from m3h_local.classifier.run.manifest import RunManifest
from m3h_local.tasks import NO_LABEL_SPELLINGS, fold

# Versions 1 and 2 numbered their blocks.
_BLOCKS = {
    "vectors.0": "text_embedding",
    "vectors.1": "reasoning_embedding",
    "states.0": "text_states",
    "states.1": "reasoning_states",
    "votes": "votes",
}


def upgraded(manifest: RunManifest) -> RunManifest:
    """Before version 5, `none` was added beside a catch-all such as `other`, and not in its place."""
    if manifest.format_version >= 5:
        return manifest
    task, settings = manifest.task, manifest.settings
    names_none = any(fold(own) in NO_LABEL_SPELLINGS for own in (*task.labels, *task.ignore, *task.aliases))
    says_none = manifest.learnt_none or ("background" in manifest.data and not names_none)
    # It did not record what the user chose. These two act otherwise when they were chosen.
    usual = {"training.linear_penalty": 0.6, "retrieval.index": True}
    chosen = [key for key, value in usual.items() if manifest.data and settings.get(key, value) != value]
    return manifest.model_copy(
        update={"scores_none": says_none and not task.multi_label, "chosen_settings": chosen}
    )


def with_named_blocks(old: Arrays) -> Arrays:
    """Their linear head had one set of weights for all dense blocks, and one for all of TF-IDF."""
    new, start = {"whole.bias": old["bias"]}, 0
    for kind in (block.name for block in KINDS if f"idf.{block.name}" in old):
        new[f"idf.{kind}"], new[f"whole.gammas.{kind}"] = old[f"idf.{kind}"], np.ones(1, np.float32)
        new[f"whole.weights.{kind}"] = old["term_weights"][start : (start := start + len(old[f"idf.{kind}"]))]
    for numbered, name in _BLOCKS.items():
        if f"anchors.{numbered}" not in old:
            continue
        weight, gamma = old[f"kernels.{numbered}"]
        new[f"anchors.{name}"], new[f"whole.gammas.{name}"] = old[f"anchors.{numbered}"], np.array([gamma])
        new[f"whole.weights.{name}"] = weight * old["anchor_weights"]
        # A meme that lacked the block had a cosine of 0 with every training row, and that term is kept.
        new[f"whole.baselines.{name}."] = weight * np.exp(-gamma) * old["anchor_weights"].sum(axis=0)
        new["whole.bias"] = new["whole.bias"] + new[f"whole.baselines.{name}."]
        if numbered.startswith("states"):
            new[f"scaling.{name}"] = old["scaling"][:, int(numbered[-1])]
    return new
