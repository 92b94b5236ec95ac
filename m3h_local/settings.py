"""Settings: a preset, then a config file, then single overrides. They validate when built."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from m3h_local.errors import M3HError, describe_invalid, suggestion
from m3h_local.files import RESOURCES, checkout, read_toml

PRESETS = ("gpu", "cpu", "paper")
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Quantization = Literal["auto", "none", "int8"]
HeadName = Literal["blend", "bart", "linear"]
# Of `training`. They act through the rows that a fit is given, and so are in no fit's key.
SOURCE_SETTINGS = ("any_source", "reasoning_dropout")
FOLDER_SETTINGS = ("cache", "models", "tensorboard")


def _split_commas(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OcrSettings(Section):
    engine: Literal["auto", "paddle", "vlm"] = "auto"
    detection_model: str = "PaddlePaddle/PP-OCRv6_small_det_onnx"
    recognition_model: str = "PaddlePaddle/PP-OCRv6_small_rec_onnx"
    script_model: str = "PaddlePaddle/{script}_PP-OCRv5_mobile_rec_onnx"
    languages: tuple[str, ...] = ()
    detection_pixels: int = Field(default=800_000, ge=10_000)
    min_confidence: float = Field(default=0.7, ge=0, le=1)
    max_tokens: int = Field(default=96, ge=1)

    @field_validator("languages", mode="before")
    @classmethod
    def _are_codes(cls, value: object) -> object:
        codes = _split_commas(value.lower() if isinstance(value, str) else value)
        if isinstance(codes, list | tuple) and not all(re.fullmatch("[a-z]{2}", str(own)) for own in codes):
            raise ValueError("it lists ISO 639-1 codes, such as hi,ru")
        return codes

    @property
    def may_fall_back(self) -> bool:
        """Weights that the user named are wanted: a typo there must not change the engine."""
        default = OcrSettings()
        models = (self.detection_model, self.recognition_model)
        return self.engine == "auto" and models == (default.detection_model, default.recognition_model)


class ReasonerSettings(Section):
    engine: Literal["local", "openai", "comet", "none"] = "local"
    model: str
    adapter: str = ""
    quantization: Quantization | Literal["nf4"] = "auto"
    tiling: bool = False
    section_tokens: int = Field(default=64, ge=1)
    batch_size: int = Field(default=24, ge=1)

    @property
    def quantization_in_earlier_keys(self) -> str:
        """Earlier releases stored the work of `auto` under `none`, in whichever precision it was done."""
        return "none" if self.quantization == "auto" else self.quantization


class AnswersSettings(Section):
    ask: Literal["auto", "always", "never"] = "auto"
    most_labels: int = Field(default=5, ge=1)


class TeacherSettings(Section):
    model: str = Field(default="gpt-5.6-luna", min_length=1)
    base_url: str = ""
    # None leaves a parameter out of the request, as some models demand.
    temperature: float | None = Field(default=0, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    reasoning_effort: Literal["auto", "", "none", "minimal", "low", "medium", "high", "xhigh", "max"] = "auto"
    max_tokens: int = Field(default=600, ge=1)
    concurrency: int = Field(default=4, ge=1, le=256)
    retries: int = Field(default=4, ge=0)
    timeout: float = Field(default=90, gt=0)
    max_requests: int = Field(default=5000, ge=0)
    retry_refusals: bool = False
    answers: bool = False

    @property
    def effort(self) -> dict[str, str]:
        """As it is sent. GPT-5.6 takes a temperature only if it does not reason."""
        usual = "none" if self.model.startswith("gpt-5.6") else ""
        effort = usual if self.reasoning_effort == "auto" else self.reasoning_effort
        return {"reasoning_effort": effort} if effort else {}

    @field_validator("temperature", "top_p", mode="before")
    @classmethod
    def _blank_is_unset(cls, value: object) -> object:
        return None if value == "" else value

    @field_validator("base_url")
    @classmethod
    def _holds_no_secret(cls, value: str) -> str:
        """Runs and tables record their settings."""
        parts = urlsplit(value)
        if value and (parts.scheme not in ("http", "https") or not parts.hostname):
            raise ValueError("it must start with http:// or https:// and a host")
        if "@" in parts.netloc or parts.query:
            raise ValueError("it may hold no password or query; the key goes in OPENAI_API_KEY")
        return value


class CometSettings(Section):
    model: str = "mismayil/comet-bart-ai2"
    beams: int = Field(default=3, ge=1)


class DistillSettings(Section):
    epochs: int = Field(default=1, ge=1)
    batch_size: int = Field(default=4, ge=1)
    learning_rate: float = Field(default=4e-4, gt=0)
    lora_rank: int = Field(default=16, ge=1)
    lora_alpha: int = Field(default=32, ge=1)
    validation_rows: int = Field(default=64, ge=1)


class EmbedderSettings(Section):
    model: str
    batch_size: int = Field(default=16, ge=1)
    quantization: Quantization = "auto"


class MultilingualSettings(Section):
    model: str = ""


class EncoderSettings(Section):
    model: str = ""
    layers: tuple[PositiveInt, ...] = Field(default=(6, 9, 12), min_length=1)
    max_tokens: int = Field(default=256, ge=8)
    quantization: Quantization = "auto"

    _split_layers = field_validator("layers", mode="before")(_split_commas)


class PictureSettings(Section):
    model: str = ""


class DefinitionsSettings(Section):
    adapt: bool = True
    prior: bool = True


class BaselineSettings(Section):
    image_model: str = "google/siglip-base-patch16-224"


class RetrievalSettings(Section):
    index: bool = True
    votes: int = Field(default=0, ge=0)
    examples: int = Field(default=2, ge=0)
    neighbors: int = Field(default=5, ge=0)


class ClassifierSettings(Section):
    head: HeadName = "blend"
    model: str
    layout: Literal["compact", "paper"] = "compact"
    decoder: Literal["cue", "stock"] = "cue"
    meme_tokens: int = Field(default=176, ge=32)
    example_tokens: int = Field(default=20, ge=8)
    max_tokens: int = Field(default=216, ge=32)
    lora_rank: int = Field(default=16, ge=1)
    lora_alpha: int = Field(default=32, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    inner_dropout: bool = False

    @model_validator(mode="after")
    def _meme_fits(self) -> Self:
        if self.meme_tokens > self.max_tokens:
            raise ValueError(f"meme_tokens ({self.meme_tokens}) exceeds max_tokens ({self.max_tokens})")
        return self


class TrainingSettings(Section):
    epochs: int = Field(default=3, ge=1)
    batch_size: int = Field(default=16, ge=1)
    device_batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=7e-4, gt=0)
    schedule: Literal["linear", "constant"] = "linear"
    weight_decay: float = Field(default=0.01, ge=0)
    max_grad_norm: float = Field(default=1.0, gt=0)
    batch_by_length: bool = True
    validation_share: float = Field(default=0.125, gt=0, le=0.5)
    linear_penalty: float = Field(default=0.6, ge=0.01)
    checkpoint_steps: int = Field(default=25, ge=1)
    balanced: bool = True
    any_source: bool = True
    reasoning_dropout: float = Field(default=0.25, ge=0, lt=1)


def default_cache() -> Path:
    root = checkout()
    return root / "cache" if root else platformdirs.user_cache_path("m3h")


class Settings(Section):
    """Build with `load_settings`."""

    preset: str
    seed: int = Field(default=0, ge=0, lt=2**32)
    cache: Path = Field(default_factory=default_cache)
    models: Path | None = None
    tensorboard: Path | None = None
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    precision: Precision = "auto"
    round_vectors: bool = True
    redo: tuple[Literal["ocr", "reasoning"], ...] = ()
    reasoning_weight: float | None = Field(default=None, ge=0, le=1)
    reason_for: Literal["all", "relevant", "unsure"] = "relevant"
    flag_sensitive: bool = True
    post_text: tuple[str, ...] = ()
    ocr: OcrSettings = OcrSettings()
    reasoner: ReasonerSettings
    answers: AnswersSettings = AnswersSettings()
    teacher: TeacherSettings = TeacherSettings()
    comet: CometSettings = CometSettings()
    distill: DistillSettings = DistillSettings()
    embedder: EmbedderSettings
    multilingual: MultilingualSettings = MultilingualSettings()
    encoder: EncoderSettings = EncoderSettings()
    picture: PictureSettings = PictureSettings()
    definitions: DefinitionsSettings = DefinitionsSettings()
    retrieval: RetrievalSettings = RetrievalSettings()
    classifier: ClassifierSettings
    training: TrainingSettings = TrainingSettings()
    baseline: BaselineSettings = BaselineSettings()
    # The keys that the user gave, as opposed to the preset: only these can contradict a run.
    chosen: frozenset[str] = Field(default=frozenset(), exclude=True)

    _split_redo = field_validator("redo", mode="before")(_split_commas)

    @field_validator("post_text", mode="before")
    @classmethod
    def _names_may_hold_spaces(cls, value: object) -> object:
        return [own.strip() for own in value.split(",") if own.strip()] if isinstance(value, str) else value

    @field_validator(*FOLDER_SETTINGS)
    @classmethod
    def _expand_home(cls, value: Path | None) -> Path | None:
        return value and value.expanduser()

    def flat(self) -> dict[str, Any]:
        return dict(_flatten(self.model_dump(mode="json")))

    def portable(self) -> dict[str, Any]:
        """What a result records: all but this machine's folders."""
        return {key: value for key, value in self.flat().items() if key not in FOLDER_SETTINGS}

    def updated(self, values: Mapping[str, object], *, chosen: bool = True) -> "Settings":
        """A copy with other values under the given dotted keys. They count as the user's choice."""
        given = dict(_flatten(values))
        return _build(self.flat() | given, self.chosen.union(given if chosen else ()))


def load_settings(
    preset: str | None = None,
    config: str | Path | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Settings:
    """Resolve settings. Overrides have dotted keys, as in `{"training.epochs": 2}`."""
    chosen = dict(_flatten(read_toml(Path(config)))) if config else {}
    given = dict(_flatten(overrides or {}))
    if chosen.get("reasoner.engine") == "openai" and "reasoner.engine" not in given:
        raise M3HError(
            f"{config} asks for the remote teacher, which only the command itself may do. "
            "Pass --reasoner openai to send images to it, or remove reasoner.engine from the file."
        )
    chosen |= given
    configured = chosen.pop("preset", None)
    is_named = bool(preset or configured)
    preset = preset or configured or _machine_preset(chosen.get("device", "auto"))
    if preset not in PRESETS:
        raise M3HError(f"There is no preset '{preset}'. Use one of {', '.join(PRESETS)}.")
    values = dict(_flatten(read_toml(RESOURCES / "presets" / f"{preset}.toml")), preset=preset)
    base = _build(values, frozenset())
    known = base.flat()
    for key in chosen:
        if key not in known:
            raise M3HError(f"There is no setting '{key}'.{_hint(key, list(known))}")
    return base.updated(chosen | ({"preset": preset} if is_named else {}))


def _hint(key: str, known: list[str]) -> str:
    """A key may be misspelt, or lack its section."""
    section, _, name = key.lower().rpartition(".")
    names = {own: own.rpartition(".")[2] for own in known}
    close = [] if section else get_close_matches(name, set(names.values()), n=1)
    if meant := [own for own in known if names[own] in close]:
        return " Did you mean " + " or ".join(f"'{own}'" for own in meant) + "?"
    return suggestion(key, known) or " See docs/settings.md for the list."


def _machine_preset(device: str) -> str:
    if device == "cpu":
        return "cpu"
    from m3h_local.runtime.gpu import support

    return "gpu" if support.is_usable() else "cpu"


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _build(values: Mapping[str, Any], chosen: frozenset[str]) -> Settings:
    nested: dict[str, Any] = {"chosen": chosen}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise M3HError(f"Invalid setting: {describe_invalid(error)}. Correct its value.") from None
