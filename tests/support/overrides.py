"""Departures from the shipped defaults that several tests need, as in `@pytest.mark.overrides(FP32)`."""

from m3h_local import load_settings

FP32 = {"precision": "fp32"}
VLM_READS = {"ocr.engine": "vlm"}
NO_PICTURE = {"picture.model": ""}
NO_PRIOR = {"definitions.prior": False}
NO_SCREEN = {"flag_sensitive": False}
# PaddleOCR's weights by their names on the hub. Only with these may `auto` do without it.
PADDLE_BY_NAME = {
    key: load_settings("cpu").flat()[key] for key in ("ocr.detection_model", "ocr.recognition_model")
}
