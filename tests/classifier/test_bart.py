import random

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from m3h_local import load_run, predict, train
from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.training.batching import BatchPlan
from m3h_local.classifier.bart.training.trainer import learning_rate
from m3h_local.classifier.run.continuation import settings_to_predict
from m3h_local.data.task_files import load_task
from m3h_local.runtime.models.store import find_model
from m3h_local.settings import TrainingSettings
from tests.support.invented import anxiety_rows, write_rows
from tests.support.overrides import FP32

PROMPTS = [[0, 50, 60, 70, 80, 2], [0, 90, 2]]
ATTENTIONS = ("encoder.layers.0.self_attn", "decoder.layers.0.self_attn", "decoder.layers.0.encoder_attn")


def backbone_of(settings):
    stored = find_model("classifier.model", settings)
    return Backbone(stored, load_task("anxiety"), settings)


def test_all_four_projections_and_the_head_are_trained_saved_and_reloaded(run, settings):
    saved = {file.name: load_file(file) for file in (run / "bart").glob("*.safetensors")}
    assert set(saved["adapter_model.safetensors"]) == {
        f"base_model.model.{attention}.{projection}_proj.lora_{half}.weight"
        for attention in ATTENTIONS
        for projection in ("q", "k", "v", "out")
        for half in "AB"
    }
    assert set(saved["head.safetensors"]) == {
        "dense.weight",
        "dense.bias",
        "out_proj.weight",
        "out_proj.bias",
    }

    torch.manual_seed(settings.seed)
    model = backbone_of(settings).new_model()
    initial = model.trained_weights()
    model.restore(run / "bart")
    for file, weights in model.trained_weights().items():
        for name, tensor in weights.items():
            # Weight decay alone would move a weight by far less.
            assert (saved[file][name] - initial[file][name]).abs().max() > 0.005, name
            assert torch.equal(tensor, saved[file][name]), name


@pytest.mark.slow
def test_the_saved_epoch_is_the_best_and_scores_as_it_did_in_training(configure, tmp_path):
    settings = configure(FP32 | {"classifier.head": "bart", "training.epochs": 12})
    rows = anxiety_rows(18)
    validation = write_rows(tmp_path / "validation.jsonl", rows[36:])
    training = write_rows(tmp_path / "training.jsonl", rows[:36])
    run = train(training, validation=validation, task="anxiety", out=tmp_path / "run", settings=settings)
    scores = [epoch.validation_macro_f1 for epoch in run.manifest.bart.epochs]
    assert run.manifest.bart.best_epoch == np.argmax(scores) + 1 < len(scores)
    assert max(scores) > 0.9

    (during_training,) = settings.cache.glob("bart-fits/*/validation.safetensors")
    expected = run.manifest.decision.probabilities({"bart": load_file(during_training)["logits"].numpy()})
    reloaded = [list(row.scores.values()) for row in predict(validation, run=run, settings=settings)]
    np.testing.assert_allclose(reloaded, expected, atol=1e-4)


def test_the_adapter_loads_with_plain_peft(run, settings):
    ours = backbone_of(settings).new_model().eval()
    ours.restore(run / "bart")
    plain = peft.PeftModel.from_pretrained(
        transformers.AutoModel.from_pretrained(settings.classifier.model), run / "bart"
    )
    tokens = torch.tensor(PROMPTS[:1])
    torch.testing.assert_close(plain(tokens).last_hidden_state, ours.backbone(tokens).last_hidden_state)


def test_the_stock_decoder_equals_transformers_classifier(configure):
    head = backbone_of(configure({"classifier.decoder": "stock"}))
    ours = head.new_model().eval()
    stock = transformers.BartForSequenceClassification.from_pretrained(head.stored.folder, num_labels=6)
    stock.classification_head.load_state_dict(ours.head.state_dict())
    tokens, mask = ours.pad(PROMPTS, torch.device("cpu"))
    torch.testing.assert_close(ours(tokens, mask), stock(tokens, mask).logits)


@pytest.mark.parametrize("attention", ["sdpa", "m3h_plain"])
@pytest.mark.parametrize("prompts", [PROMPTS, PROMPTS[:1]])
def test_the_shortcuts_change_no_state_and_no_gradient(run, settings, attention, prompts):
    ours = backbone_of(settings).new_model().eval()
    ours.restore(run / "bart")
    ours.backbone.set_attn_implementation(attention)
    base = transformers.AutoModel.from_pretrained(settings.classifier.model)
    plain = peft.PeftModel.from_pretrained(base, run / "bart", is_trainable=True).eval()
    tokens, mask = ours.pad(prompts, torch.device("cpu"))
    cue, found = torch.tensor([ours.cue] * len(prompts)), []
    for model in (ours.backbone, plain):
        torch.manual_seed(0)
        for name, weight in model.named_parameters():
            if name.endswith("_proj.bias"):  # They start at zero, where leaving one out would not show.
                torch.nn.init.normal_(weight)
        states = model(tokens, attention_mask=mask, decoder_input_ids=cue).last_hidden_state
        (states * torch.randn_like(states)).sum().backward()
        found.append({"states": states} | {n: w.grad for n, w in model.named_parameters() if w.requires_grad})
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_padding_changes_no_score(settings):
    head = backbone_of(settings)
    model = head.new_model()
    together, apart = (model.logits(PROMPTS, head.hardware, size) for size in (2, 1))
    np.testing.assert_allclose(together, apart, atol=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.slow
def test_half_precision_training_lowers_the_loss(configure, table, tmp_path, precision):
    settings = configure({"precision": precision, "classifier.head": "bart", "training.epochs": 3})
    fit = train(table, task="anxiety", out=tmp_path / "run", settings=settings).manifest.bart
    assert fit.precision == precision
    assert fit.epochs[-1].loss < 0.8 * fit.epochs[0].loss


@pytest.mark.slow
def test_the_paper_preset_trains_without_a_blend(configure, table, tmp_path):
    train(table, task="anxiety", out=tmp_path / "run", settings=configure(preset="paper"))
    run = load_run(tmp_path / "run")
    assert (list(run.manifest.decision.weights), run.classifier.heads.get("linear")) == (["bart"], None)
    assert settings_to_predict(run, configure()).classifier.layout == "paper"
    assert predict(table, run=run, settings=configure())[0].status == "ok"


@pytest.mark.parametrize(
    ("ranks", "expected"), [(1, (4, 4, 16)), (3, (5, 1, 15)), (7, (2, 1, 14)), (40, (1, 1, 40))]
)
def test_every_row_is_used_once_an_epoch_on_any_number_of_ranks(ranks, expected):
    plan = BatchPlan.nearest(TrainingSettings(batch_size=16, device_batch_size=6), ranks)
    assert (plan.micro_batch, plan.accumulation, plan.global_batch) == expected
    batches = plan.epoch(range(101), random.Random(0), by_length=True)
    parts = [part for batch in batches for rank in range(ranks) for part in plan.micro_batches(batch, rank)]
    assert sorted(row for part in parts for row in part) == list(range(101))


def test_the_learning_rate_warms_up_then_falls():
    rates = [learning_rate(TrainingSettings(learning_rate=1), step, 100) for step in (0, 7, 54, 99)]
    assert rates == pytest.approx([1 / 8, 1, 0.5, 1 / 92])
    assert learning_rate(TrainingSettings(learning_rate=1, schedule="constant"), 99, 100) == 1
