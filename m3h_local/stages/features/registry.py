"""Every extractor, and what a run records of them."""

from collections.abc import Mapping
from typing import Any

from m3h_local.runtime.devices import uses_int8
from m3h_local.runtime.models.store import StoredModel
from m3h_local.settings import Settings
from m3h_local.stages.features import bridge, encoder_states, picture
from m3h_local.stages.features.extractor import Extractor

EXTRACTORS: list[type[Extractor]] = [
    bridge.BridgedEmbedder,
    encoder_states.Encoder,
    picture.PictureEncoder,
]
QUANTIZED = ("embedder.quantization", "encoder.quantization")


def quantization_in_use(settings: Settings) -> dict[str, Any]:
    """What a run records in place of `auto`, so that its features are made alike on every machine."""
    in_int8 = (settings.embedder.quantization == "int8", uses_int8(settings.encoder.quantization, settings))
    return {key: "int8" if own else "none" for key, own in zip(QUANTIZED, in_int8, strict=True)}


def recorded_settings(
    settings: Settings, models: Mapping[str, StoredModel], *, is_indexed: bool
) -> dict[str, Any]:
    """For a run's manifest: what was used, where that differs from what was set."""
    unused = {} if "picture" in models else {"picture.model": ""}
    return settings.portable() | unused | quantization_in_use(settings) | {"retrieval.index": is_indexed}


def optional_roles() -> list[str]:
    """The models that only the linear head reads. Setting one to nothing leaves its blocks out."""
    return [kind.role for kind in EXTRACTORS if kind.role not in ("", "embedder")]
