import json

import pytest
import torch
from torch.nn import functional

from m3h_local import M3HError, distill, predict
from m3h_local.classifier.bart.training.engines import TorchEngine
from m3h_local.data.images.decode import picture_of
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.experiments.student import Student
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning.prompt import SECTION_QUESTIONS, context
from m3h_local.stages.vlm.model import VisionModel
from tests.support import tiny_models
from tests.support.invented import anxiety_rows, draw_caption, read_rows, write_rows
from tests.support.overrides import FP32, VLM_READS

RECIPE = {"reasoner.section_tokens": 24, "distill.learning_rate": 0.01, "distill.batch_size": 2}


@pytest.fixture
def lessons(tmp_path):
    rows = anxiety_rows(per_label=3)
    for row in rows:
        row["image"] = draw_caption(tmp_path / f"{row['id']}.png", row["text"]).name
    return write_rows(tmp_path / "lessons.jsonl", rows)


@pytest.mark.parametrize("family", ["llava", "llava-next", "smolvlm"])
@pytest.mark.overrides(FP32)
def test_the_loss_is_that_of_each_answer_asked_alone(configure, lessons, tmp_path, family):
    folder = tmp_path / "model"
    if family == "smolvlm":
        tiny_models.save_smolvlm(folder)
    else:
        tiny_models.save_llava(folder, next_generation=family == "llava-next")
    settings = configure(RECIPE | {"reasoner.model": str(folder)})
    meme = Pipeline(settings).as_supplied(load(lessons, load_task("anxiety"), settings).memes)[0]
    vision, expected = VisionModel(settings), []
    student, tokenizer = Student(vision, settings), vision.prompter.tokenizer
    for question, section in zip(SECTION_QUESTIONS, meme.sections, strict=True):
        inputs = vision.prompter.encode([picture_of(meme)], [context(meme.ocr_text)], question)
        answer = torch.tensor(student.answer_tokens(question, section))
        assert tokenizer.decode(answer).strip() == section + tokenizer.eos_token
        tokens = torch.cat([inputs.pop("input_ids"), answer[None]], dim=1)
        logits = vision.model(**{**inputs, "input_ids": tokens, "attention_mask": None}).logits
        expected.append(functional.cross_entropy(logits[0, -len(answer) - 1 : -1], answer, reduction="none"))
    torch.testing.assert_close(student.losses(meme), torch.cat(expected), atol=1e-4, rtol=1e-4)
    trained = [name for name, parameter in student.model.named_parameters() if parameter.requires_grad]
    assert trained
    assert all("lora" in name and "vision" not in name for name in trained)


@pytest.mark.parametrize(
    ("save", "name"), [(tiny_models.save_qwen, "qwen2_5_vl"), (tiny_models.save_gemma, "gemma3")]
)
def test_a_model_that_cannot_be_taught_is_refused_by_name_before_the_teacher_is_paid(
    configure, teacher, lessons, tmp_path, save, name
):
    settings = configure(
        {"reasoner.model": save(tmp_path / "model"), "reasoner.engine": "openai", "redo": "reasoning"}
    )
    with pytest.raises(M3HError, match=f"is a {name} model, which `distill` cannot train"):
        distill(lessons, task="anxiety", out=tmp_path / "adapter", settings=settings)
    assert teacher.requests == []


def test_a_long_section_is_cut_at_a_sentence(configure):
    settings = configure(RECIPE)
    student = Student(VisionModel(settings), settings)
    tokens = student.answer_tokens(SECTION_QUESTIONS[0], "It is late. " + "So very " * 30 + "late.")
    assert student.vision.prompter.tokenizer.decode(tokens).strip() == "It is late.</s>"


@pytest.mark.slow
@pytest.mark.overrides(VLM_READS)
def test_an_adapter_writes_what_it_was_taught_and_leaves_transcription_alone(
    m3h, configure, lessons, run, tmp_path
):
    adapter, flags = tmp_path / "adapter", [f"--set={key}={value}" for key, value in RECIPE.items()]
    result = m3h("distill", lessons, "--task", "anxiety", "--out", adapter, *flags, "--set=distill.epochs=25")
    manifest = json.loads((adapter / "manifest.json").read_text())
    assert (result.code, manifest["training_rows"], manifest["held_out_rows"]) == (0, 7, 2)
    assert manifest["loss_after"] < manifest["loss_before"] / 2

    plain = configure(RECIPE | {"redo": "reasoning", "reasoner.batch_size": 1})
    adapted = plain.updated({"reasoner.adapter": str(adapter)})
    before, after = (predict(lessons, run=run, settings=own)[0] for own in (plain, adapted))
    assert (after.mental_state[:6], after.figurative_understanding[:6]) == ("Tense.", "Irony.")
    assert not before.mental_state.startswith("Tense")
    assert after.reasoning_source.startswith(before.reasoning_source + "+adapter-")

    texts = []
    for name, settings in (("a", plain), ("b", adapted)):
        pipeline = Pipeline(
            settings.updated({"cache": tmp_path / name, "redo": "ocr,reasoning"}), keep_reasoner=True
        )
        memes = load(lessons, load_task("anxiety"), settings).memes
        texts.append([pipeline.read([meme])[0].ocr_text for meme in memes[:2]])
    assert texts[0] == texts[1]


@pytest.mark.filterwarnings("error:.*an autograd kernel was not registered")
@pytest.mark.slow
def test_a_quantised_model_learns_and_takes_its_adapter(configure, lessons, run, tmp_path):
    settings = configure(RECIPE | {"reasoner.quantization": "nf4", "distill.epochs": 2})
    result = distill(lessons, task="anxiety", out=tmp_path / "adapter", settings=settings)
    assert result.loss_after < result.loss_before
    settings = settings.updated({"reasoner.adapter": str(result.folder), "redo": "reasoning"})
    assert {row.status for row in predict(lessons, run=run, settings=settings)} == {"ok"}


def test_an_interrupted_distillation_ends_as_an_unbroken_one(
    configure, lessons, tmp_path, monkeypatch, caplog
):
    settings = configure(RECIPE | {"training.checkpoint_steps": 2})
    unbroken, save = distill(lessons, task="anxiety", out=tmp_path / "a", settings=settings), TorchEngine.save

    def fail_at_the_second(self, folder):
        if self.micro_steps > 4:
            raise KeyboardInterrupt
        save(self, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TorchEngine, "save", fail_at_the_second)
        distill(lessons, task="anxiety", out=tmp_path / "b", settings=settings)
    with caplog.at_level("INFO", "m3h"):
        resumed = distill(lessons, task="anxiety", out=tmp_path / "b", settings=settings)
    assert "Resuming after step 2." in caplog.text
    assert resumed.loss_after == pytest.approx(unbroken.loss_after, rel=1e-5)


def test_rows_that_cannot_teach_are_counted_and_the_student_writes_none(settings, lessons, tmp_path, asked):
    rows = read_rows(lessons)
    del rows[0]["reasoning"], rows[1]["image"]
    rows[2]["reasoning"], rows[3]["reasoning"] = "I'm sorry, I can't help with that.", "Mental State: Tense."
    (tmp_path / rows[4]["image"]).write_bytes(b"")
    result = distill(write_rows(lessons, rows), task="anxiety", out=tmp_path / "adapter", settings=settings)
    assert result.left_out == {
        "no teacher's reasoning": 2,
        "no image (see --images)": 1,
        "the file is empty or not an image": 1,
        "a section is missing": 1,
    }
    assert asked == []


def test_the_remote_teacher_can_write_the_lessons(configure, teacher, lessons, tmp_path):
    settings = configure({"reasoner.engine": "openai", "redo": "reasoning"})
    distill(lessons, task="anxiety", out=tmp_path / "adapter", settings=settings)
    assert json.loads((tmp_path / "adapter" / "manifest.json").read_text())["teachers"] == [
        "openai:gpt-5.6-luna"
    ]


def test_a_table_without_pictures_and_a_folder_that_is_no_adapter_are_named(
    configure, table, memes, run, tmp_path
):
    with pytest.raises(M3HError, match="--images"):
        distill(table, task="anxiety", out=tmp_path / "adapter", settings=configure())
    with pytest.raises(M3HError, match="m3h distill"):
        predict(memes, run=run, settings=configure({"reasoner.adapter": str(run)}))
