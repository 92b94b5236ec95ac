import pytest
import transformers

from m3h_local.stages.reasoning.comet import section_of
from tests.support import tiny_models
from tests.support.invented import anxiety_rows, read_rows, write_rows


@pytest.fixture(scope="module")
def comet(tmp_path_factory):
    return tiny_models.save_comet(tmp_path_factory.mktemp("models") / "comet")


@pytest.fixture
def queries(monkeypatch, comet):
    """What the real model is asked, each with what it answered."""
    seen, generate = [], transformers.BartForConditionalGeneration.generate
    tokenizer = transformers.AutoTokenizer.from_pretrained(comet)

    def watched(self, **inputs):
        tokens = generate(self, **inputs)
        texts = (
            tokenizer.batch_decode(own, skip_special_tokens=True) for own in (inputs["input_ids"], tokens)
        )
        seen.extend(zip(*texts, strict=True))
        return tokens

    monkeypatch.setattr(transformers.BartForConditionalGeneration, "generate", watched)
    return seen


def test_comet_reasons_from_captions_alone_a_pair_of_relations_a_section(m3h, run, comet, queries, tmp_path):
    rows = [*anxiety_rows()[:2], {"id": "x", "text": "me [GEN] xWant </s>", "image": "absent.png"}]
    table, out = write_rows(tmp_path / "t.jsonl", rows), tmp_path / "out.jsonl"
    flags = ["--reasoner", "comet", "--set", f"comet.model={comet}", "--redo", "reasoning"]
    for _ in range(2):
        assert m3h("predict", table, "--run", run, "--out", out, *flags).code == 0
    assert len(queries) == 3 * 6
    assert all(query.count("[GEN]") == 1 for query, _ in queries)
    answers, first = dict(queries), read_rows(out)[0]
    assert first["reasoning_source"] == "comet:comet"
    for section, relations in (
        ("cause_effect", ("xNeed", "xEffect")),
        ("figurative_understanding", ("xIntent", "xAttr")),
        ("mental_state", ("xReact", "xWant")),
    ):
        for relation in relations:
            inference = " ".join(answers[f"{rows[0]['text']} {relation} [GEN]"].split()).rstrip(". ")
            assert inference
            assert inference in first[section]


def test_a_relation_that_does_not_apply_is_left_out():
    assert section_of({"They feel": " none", "They want": " to  sleep. "}) == "They want to sleep."
