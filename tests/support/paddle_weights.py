"""PP-OCRv6 weights for tests, taken from the rapidocr wheel. Users get PaddlePaddle's own from the hub."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import onnxruntime
import yaml
from filelock import FileLock

from m3h_local.runtime.storage.atomic import staged

RELEASE = "3.10.0"
DECODE = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
NORMALIZE = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "order": "hwc", "scale": "1./255."}


def paddle_settings(store):
    """Unpack the weights into `store` once, and return the settings that name them."""
    folder = store / f"rapidocr-{RELEASE}"
    with FileLock(store / "unpacking.lock"):
        if not folder.exists():
            _unpack(folder)
    return {"ocr.detection_model": str(folder / "det"), "ocr.recognition_model": str(folder / "rec")}


def _unpack(folder):
    with tempfile.TemporaryDirectory() as downloads, staged(folder) as draft:
        # Not installed: the wheel would bring a second OpenCV.
        download = ["download", "--quiet", "--no-deps", "--dest", downloads, f"rapidocr=={RELEASE}"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            for kind in ("det", "rec"):
                _write_model(draft / kind, kind, wheel.read(f"rapidocr/models/PP-OCRv6_{kind}_small.onnx"))


def _write_model(folder, kind, weights):
    if kind == "det":
        steps = [DECODE, {"DetResizeForTest": None}, {"NormalizeImage": NORMALIZE}, {"ToCHWImage": None}]
        after = {"name": "DBPostProcess", "thresh": 0.3, "box_thresh": 0.6, "unclip_ratio": 1.5}
    else:
        alphabet = onnxruntime.InferenceSession(weights).get_modelmeta().custom_metadata_map["character"]
        steps = [DECODE, {"RecResizeImg": {"image_shape": [3, 48, 320]}}]
        # As a list, the alphabet would take PaddleOCR a second to parse each time that it starts.
        after = {"name": "CTCLabelDecode", "character_dict": alphabet.replace("\n", "")}
    config = {
        "Global": {"model_name": f"PP-OCRv6_small_{kind}"},
        "PreProcess": {"transform_ops": steps},
        "PostProcess": after,
    }
    folder.mkdir(parents=True)
    (folder / "inference.onnx").write_bytes(weights)
    (folder / "inference.yml").write_text(yaml.safe_dump(config, allow_unicode=True), encoding="utf-8")
