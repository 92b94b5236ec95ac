"""PaddleOCR on ONNX Runtime, in this process."""

import importlib.util
import logging
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from m3h_local.errors import ModelUnavailableError, first_line
from m3h_local.models.store import StoredModel, find_model
from m3h_local.settings import Settings
from m3h_local.stages.ocr.reading_order import Line, in_reading_order


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("paddleocr", "onnxruntime"))


class PaddleReader:
    batch_size = 4

    def __init__(self, settings: Settings) -> None:
        if not is_installed():
            raise ModelUnavailableError(
                "PaddleOCR is not installed. In the checkout, run pip install '.[paddle]'."
            )
        # PaddleOCR would search four hosts for a missing model, so it is only ever given folders.
        self.detector = find_model("ocr.detection_model", settings)
        self.recognizer = find_model("ocr.recognition_model", settings)
        self.min_confidence = settings.ocr.min_confidence
        self.source = f"paddle:{_model_name(self.recognizer)}"
        self.identity: dict[str, object] = {
            "revisions": [self.detector.revision, self.recognizer.revision],
            "min_confidence": self.min_confidence,
        }

    def read(self, images: Sequence[Image.Image]) -> list[str]:
        texts = []
        for image in images:
            (page,) = self.pipeline.predict(np.ascontiguousarray(np.asarray(image)[:, :, ::-1]))  # As BGR.
            found = zip(page["rec_texts"], page["rec_boxes"], strict=True)
            lines = [Line(text.strip(), *map(float, box)) for text, box in found if text.strip()]
            texts.append(in_reading_order(lines))
        return texts

    @cached_property
    def pipeline(self) -> Any:
        os.environ.setdefault("PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK", "True")
        try:
            from paddleocr import PaddleOCR

            logging.getLogger("paddlex").setLevel(logging.ERROR)
            return PaddleOCR(
                engine="onnxruntime",
                device="cpu",
                text_detection_model_name=_model_name(self.detector),
                text_detection_model_dir=str(self.detector.folder),
                text_recognition_model_name=_model_name(self.recognizer),
                text_recognition_model_dir=str(self.recognizer.folder),
                text_rec_score_thresh=self.min_confidence,
                # Memes are flat and upright, and unwarping cuts text at their edges.
                use_doc_orientation_classify=False,
                use_doc_unwarping=False,
                use_textline_orientation=False,
            )
        except Exception as error:  # PaddleX, OpenCV and ONNX Runtime each raise their own types.
            raise ModelUnavailableError(
                f"PaddleOCR does not start: {first_line(error)}. Check its model folders; if libGL is "
                "missing, run `make install`, which needs none. Or use --ocr vlm."
            ) from error


def _model_name(model: StoredModel) -> str:
    import yaml

    try:
        return str(yaml.safe_load((model.folder / "inference.yml").read_bytes())["Global"]["model_name"])
    except (OSError, KeyError, TypeError, yaml.YAMLError) as error:
        raise ModelUnavailableError(
            f"{model.folder} is not a PaddleOCR model ({first_line(error)}). "
            f"Give {model.setting} a folder with inference.onnx and inference.yml."
        ) from error
