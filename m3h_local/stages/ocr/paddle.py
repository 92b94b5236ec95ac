"""PaddleOCR on ONNX Runtime, in this process."""

import importlib.util
import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from PIL import Image

from m3h_local.errors import ModelAbsentError, ModelUnavailableError, first_line
from m3h_local.runtime.models.store import StoredModel, find_model
from m3h_local.runtime.pool import ModelPool
from m3h_local.settings import OcrSettings, Settings
from m3h_local.stages.ocr.reading_order import Line, in_reading_order
from m3h_local.stages.ocr.second_look import read_with_care

# Each holds its own copy of the networks and their working memory.
MOST_PIPELINES = 4


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("paddleocr", "onnxruntime"))


class PaddleReader:
    batch_size = 16

    def __init__(self, settings: Settings, pool: ModelPool | None = None) -> None:
        self._pool = pool or ModelPool()
        if not is_installed():
            raise ModelAbsentError(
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
        self.detection_pixels = settings.ocr.detection_pixels
        # Left out by default, so that text which an earlier release cached still serves.
        if self.detection_pixels != OcrSettings().detection_pixels:
            self.identity["detection_pixels"] = self.detection_pixels
        self.earlier_identity = self.identity

    def read(self, images: Sequence[Image.Image]) -> list[str]:
        """Several at once: the networks' layers are too small to share well among threads."""
        idle = self._pool.loaded("ocr", self._start_all)

        def read_one(image: Image.Image) -> str:
            pipeline = idle.get()
            try:
                found = read_with_care(image, partial(_lines, pipeline), self.detection_pixels)
                return in_reading_order([own for own in found if own.confidence >= self.min_confidence])
            finally:
                idle.put(pipeline)

        with ThreadPoolExecutor(MOST_PIPELINES) as pool:
            return list(pool.map(read_one, images))

    def _start_all(self) -> SimpleQueue[Any]:
        import torch

        # torch counts the cores that this process may use, and heeds OMP_NUM_THREADS.
        threads = torch.get_num_threads()
        pipelines = min(threads, MOST_PIPELINES)
        engine = {"intra_op_num_threads": threads // pipelines}
        idle = SimpleQueue[Any]()
        for _ in range(pipelines):
            # Lines in a batch are padded to the longest, which costs time and spaces between words.
            idle.put(self.start(text_recognition_batch_size=1, engine_config=engine))
        return idle

    def start(self, **options: object) -> Any:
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
                # Few memes are turned, and unwarping cuts text at their edges.
                use_doc_orientation_classify=False,
                use_doc_unwarping=False,
                use_textline_orientation=False,
                **options,
            )
        except Exception as error:  # PaddleX, OpenCV and ONNX Runtime each raise their own types.
            raise ModelUnavailableError(
                f"PaddleOCR does not start: {first_line(error)}. Check its model folders; if libGL is "
                "missing, run `make install`, which needs none. Or use --ocr vlm."
            ) from error


def _lines(pipeline: Any, image: Image.Image, pixels: float) -> list[Line]:
    """They are found in a smaller copy, which is most of the saving, and read at full size."""
    scale = min(1, math.sqrt(pixels / (image.width * image.height)))
    smaller = {"text_det_limit_type": "max", "text_det_limit_side_len": round(scale * max(image.size))}
    bgr = np.ascontiguousarray(np.asarray(image)[:, :, ::-1])
    (page,) = pipeline.predict(bgr, text_rec_score_thresh=0, **smaller if scale < 1 else {})
    found = zip(page["rec_texts"], page["rec_polys"], page["rec_scores"], strict=True)
    return [
        Line(text.strip(), [complex(*corner) for corner in corners], float(confidence))
        for text, corners, confidence in found
        if text.strip()
    ]


def _model_name(model: StoredModel) -> str:
    import yaml

    try:
        # It lists a whole alphabet, over which the parser in Python takes a second.
        described = yaml.load((model.folder / "inference.yml").read_bytes(), yaml.CSafeLoader)
        return str(described["Global"]["model_name"])
    except (OSError, KeyError, TypeError, yaml.YAMLError) as error:
        raise ModelUnavailableError(
            f"{model.folder} is not a PaddleOCR model ({first_line(error)}). "
            f"Give {model.setting} a folder with inference.onnx and inference.yml."
        ) from error
