"""Our BART against `BartForSequenceClassification` with LoRA, in fp32 and the paper's layout."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import BartForSequenceClassification

from benchmarks.speed.limits import Limits, counting_products
from benchmarks.speed.measuring import Timing, apart, as_command, timed
from m3h_local import load_run, load_settings
from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.head import BartHead
from m3h_local.classifier.bart.model import LORA_TARGETS
from m3h_local.classifier.bart.training.checkpoints import Checkpoints
from m3h_local.classifier.bart.training.network import Tokens
from m3h_local.classifier.bart.training.trainer import LabelledPrompts, Trainer
from m3h_local.records import Floats
from m3h_local.runtime.models.offline import import_bitsandbytes_offline
from m3h_local.runtime.models.store import find_model
from m3h_local.runtime.ranks import ALONE
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features

TRAINED_ROWS, STOCK_ROWS = 64, 4


@dataclass(frozen=True)
class Work:
    run: Path
    features: Features
    settings: Settings

    def backbone(self, changes: dict[str, object] | None = None) -> Backbone:
        settings = self.settings.updated(changes or {})
        return Backbone(find_model("classifier.model", settings), load_run(self.run).task, settings)

    def prompts(self, backbone: Backbone, rows: int | None = None) -> list[Tokens]:
        return backbone.prompts(self.features.take(range(len(self.features.memes))[:rows]))


def compare_training(work: Work, limits: Limits) -> Iterator[str]:
    ours, stock = as_command(_train, work, limits), apart(_train_stock, work)
    rows = len(load_run(work.run).examples)
    for name, timing in (("stock", stock), ("m3h", ours)):
        yield f"{timing.describe(name, 'row')}; {timing.typical * rows / 60:.1f} min for {rows:,} rows"
    yield f"{stock.typical / ours.typical:.1f} times as fast"
    yield f"its linear layers need {ours.output:.3g} s, {ours.output / ours.typical:.0%} of the time"


def compare_classifying(work: Work, limits: Limits) -> Iterator[str]:
    ours, plain, stock = (
        as_command(_classify, work, limits),
        apart(_classify_plainly, work),
        apart(_classify_stock, work),
    )
    logits, floor = ours.output
    yield ours.describe("m3h", "row")
    yield f"its linear layers need {floor:.3g} s, {floor / ours.typical:.0%} of the time"
    for name, timing in (("stock", stock), ("m3h in fp32, a row at a time", plain)):
        yield f"{timing.describe(name, 'row')}; {timing.typical / ours.typical:.1f} times as fast"
    same = logits.argmax(axis=1) == plain.output.argmax(axis=1)
    yield f"the same top label as in fp32 for {same.sum()} of {len(same)} rows"


def _train(work: Work, limits: Limits) -> Timing[float]:
    backbone = work.backbone({"training.epochs": 1})
    prompts, task = work.prompts(backbone, TRAINED_ROWS), backbone.task
    truth = task.indicators(meme.labels for meme in work.features.memes[:TRAINED_ROWS])
    trainer = Trainer(
        backbone.new_model(), backbone.settings.training, backbone.hardware, ALONE, None, task.multi_label, 0
    )

    def epoch() -> float:
        with tempfile.TemporaryDirectory() as folder, counting_products() as products:
            trainer.fit(
                LabelledPrompts(prompts, truth),
                LabelledPrompts(prompts[:1], truth[:1]),
                Checkpoints(Path(folder), ALONE),
            )
        # Going back through a frozen layer costs as much as going forward.
        return 2 * limits.floor(products) / len(prompts)

    with redirect_stderr(io.StringIO()):  # The trainer draws a bar for each pass.
        return timed(epoch, len(prompts))


def _train_stock(work: Work) -> Timing[None]:
    model, inputs = _stock(work)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    labels = inputs["input_ids"].new_zeros(len(inputs["input_ids"]))
    model.train()

    def step() -> None:
        model(**inputs, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return timed(step, len(labels))


def _classify(work: Work, limits: Limits) -> Timing[tuple[Floats, float]]:
    backbone, folder = work.backbone(), work.run / "bart"
    model, size = BartHead(backbone, folder).model, backbone.settings.training.device_batch_size
    model.logits(work.prompts(backbone, 1), backbone.hardware, 1)

    def classify() -> tuple[Floats, float]:
        with counting_products() as products:
            logits = model.logits(work.prompts(backbone), backbone.hardware, size)
        return logits, limits.floor(products) / len(logits)

    return timed(classify, len(work.features.memes))


def _classify_plainly(work: Work) -> Timing[Floats]:
    backbone = work.backbone({"precision": "fp32"})
    model = backbone.new_model()
    model.restore(work.run / "bart")
    model.place(backbone.hardware)
    return timed(
        lambda: model.logits(work.prompts(backbone), backbone.hardware, 1), len(work.features.memes), 1
    )


@torch.inference_mode()
def _classify_stock(work: Work) -> Timing[None]:
    model, inputs = _stock(work)
    model.eval()

    def classify() -> None:
        for tokens, mask in zip(inputs["input_ids"], inputs["attention_mask"], strict=True):
            model(input_ids=tokens[None, : mask.sum()])

    return timed(classify, len(inputs["input_ids"]))


def _stock(work: Work) -> tuple[Any, Any]:
    import_bitsandbytes_offline()  # peft would import it, and it would ask the hub for a kernel.
    paper = load_settings("paper").classifier
    backbone = work.backbone({f"classifier.{key}": value for key, value in paper if key != "model"})
    model = BartForSequenceClassification.from_pretrained(
        backbone.stored.folder, num_labels=len(backbone.task.labels), dtype="float32", use_kernels=False
    )
    lora = LoraConfig(
        task_type="SEQ_CLS", r=paper.lora_rank, lora_alpha=paper.lora_alpha, target_modules=LORA_TARGETS
    )
    inputs = backbone.tokenizer.pad({"input_ids": work.prompts(backbone, STOCK_ROWS)}, return_tensors="pt")
    return get_peft_model(model, lora).to(backbone.hardware.device), inputs.to(backbone.hardware.device)
