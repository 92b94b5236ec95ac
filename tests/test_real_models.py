import pytest

from m3h_local import load_settings, predict
from m3h_local.data.samples import SAMPLES


@pytest.mark.downloads
def test_real_models_take_an_image_to_its_label(tmp_path):
    # The smaller embedder keeps the suite quick.
    overrides = {
        "cache": tmp_path,
        "ocr.engine": "vlm",
        "embedder.model": "sentence-transformers/all-MiniLM-L6-v2",
    }
    (row,) = predict(SAMPLES[0].draw(), task="anxiety", settings=load_settings("cpu", overrides=overrides))

    assert "finally in bed after a long day" in " ".join(row.ocr_text.lower().split())
    assert row.ocr_source == "vlm:HuggingFaceTB/SmolVLM-500M-Instruct"
    sections = {row.cause_effect, row.figurative_understanding, row.mental_state}
    assert len(sections) == 3
    assert all(len(section.split()) >= 8 for section in sections)
    assert "bed" in " ".join(sections)
    assert row.labels == ["Difficulty Relaxing"]
