"""PaddleOCR on ONNX Runtime, in this process."""

import importlib.util
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from m3h_local.errors import ModelAbsentError, ModelUnavailableError, first_line
from m3h_local.runtime.models.store import StoredModel, find_model
from m3h_local.runtime.pool import ModelPool
from m3h_local.settings import OcrSettings, Settings
from m3h_local.stages.ocr.legibility import Transcript, transcript
from m3h_local.stages.ocr.reading_order import Line
from m3h_local.stages.ocr.scripts import in_best_script
from m3h_local.stages.ocr.second_look import read_with_care

# Each holds its own copy of the networks and their working memory.
MOST_PIPELINES = 4
# PaddleOCR would pad a short line to twice this width, which is slower and reads no better.
LEAST_LINE_WIDTH = 160


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("paddleocr", "onnxruntime"))


class PaddleReader:
    # Every batch ends with idle cores, so one takes all the pictures that are held at a time.
    batch_size = 24

    def __init__(self, settings: Settings, pool: ModelPool | None = None) -> None:
        self.settings, self._pool = settings, pool or ModelPool()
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
        self.identity = self.identity | {"finds": "unread writing"}

    def read(self, images: Sequence[Image.Image]) -> list[Transcript]:
        """Several at once: the networks' layers are too small to share well among threads."""
        idle = self._pool.loaded("ocr", self._start_all)

        def read_one(image: Image.Image) -> Transcript:
            pipeline = idle.get()
            try:
                return transcript(self._find(image, pipeline), image, self.min_confidence)
            finally:
                idle.put(pipeline)

        with ThreadPoolExecutor(MOST_PIPELINES) as pool:
            return list(pool.map(read_one, images))

    def _find(self, image: Image.Image, pipeline: Any) -> list[Line]:
        return read_with_care(image, partial(_lines, pipeline), self.detection_pixels)

    def _start_all(self) -> SimpleQueue[Any]:
        import torch

        # torch counts the cores that this process may use, and heeds OMP_NUM_THREADS.
        threads = torch.get_num_threads()
        pipelines = min(threads, MOST_PIPELINES)
        engine = {"intra_op_num_threads": threads // pipelines}
        idle = SimpleQueue[Any]()
        for _ in range(pipelines):
            # Lines in a batch are padded to the longest, which costs time and spaces between words.
            pipeline = self.start(text_recognition_batch_size=1, engine_config=engine)
            # It has no option for this.
            resizing = pipeline.paddlex_pipeline.text_rec_model.pre_tfs["ReisizeNorm"]
            resizing.rec_image_shape = [*resizing.rec_image_shape[:2], LEAST_LINE_WIDTH]
            idle.put(pipeline)
        return idle

    def start(self, **options: object) -> Any:
        with _paddle() as library:
            return library.PaddleOCR(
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


class ScriptReader(PaddleReader):
    """For the pictures whose writing the default recogniser could not read."""

    def __init__(self, first: PaddleReader, models: Mapping[str, StoredModel]) -> None:
        super().__init__(first.settings, first._pool)
        self._models, self.source = models, f"{first.source}+scripts"
        self.identity |= {"scripts": {script: own.revision for script, own in models.items()}}

    def _find(self, image: Image.Image, pipeline: Any) -> list[Line]:
        recognisers = {script: partial(self._recognise, own) for script, own in self._models.items()}
        return in_best_script(_lines(pipeline, image, self.detection_pixels), image, recognisers)

    def _recognise(self, model: StoredModel, lines: Sequence[Image.Image]) -> list[tuple[str, float]]:
        def start() -> Any:
            with _paddle() as library:
                return library.TextRecognition(
                    engine="onnxruntime",
                    device="cpu",
                    model_name=_model_name(model),
                    model_dir=str(model.folder),
                )

        with self._pool.turn("scripts"):
            found = (
                self._pool.loaded("ocr", start, model.revision).predict(list(map(_bgr, lines)))
                if lines
                else []
            )
        return [(own["rec_text"], float(own["rec_score"])) for own in found]


@contextmanager
def _paddle() -> Iterator[Any]:
    os.environ.setdefault("PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK", "True")
    try:
        import paddleocr

        logging.getLogger("paddlex").setLevel(logging.ERROR)
        yield paddleocr
    except Exception as error:  # PaddleX, OpenCV and ONNX Runtime each raise their own types.
        raise ModelUnavailableError(
            f"PaddleOCR does not start: {first_line(error)}. Check its model folders; if libGL is "
            "missing, run `make install`, which needs none. Or use --ocr vlm."
        ) from error


def _lines(pipeline: Any, image: Image.Image, pixels: float) -> list[Line]:
    """They are found in a smaller copy, which is most of the saving, and read at full size."""
    scale = min(1, math.sqrt(pixels / (image.width * image.height)))
    smaller = {"text_det_limit_type": "max", "text_det_limit_side_len": round(scale * max(image.size))}
    (page,) = pipeline.predict(_bgr(image), text_rec_score_thresh=0, **smaller if scale < 1 else {})
    found = zip(page["rec_texts"], page["rec_polys"], page["rec_scores"], strict=True)
    return [
        Line(text.strip(), [complex(*corner) for corner in corners], float(confidence) * bool(text.strip()))
        for text, corners, confidence in found
    ]


def _bgr(image: Image.Image) -> NDArray[np.uint8]:
    return np.ascontiguousarray(np.asarray(image)[:, :, ::-1])


def _model_name(model: StoredModel) -> str:
    import yaml

    try:
        # It lists a whole alphabet, over which the parser in Python takes a second.
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        described = yaml.load((model.folder / "inference.yml").read_bytes(), loader)
        return str(described["Global"]["model_name"])
    except (OSError, KeyError, TypeError, yaml.YAMLError) as error:
        raise ModelUnavailableError(
            f"{model.folder} is not a PaddleOCR model ({first_line(error)}). "
            f"Give {model.setting} a folder with inference.onnx and inference.yml."
        ) from error
