"""Label memes by any codebook, such as the built-in symptoms of anxiety or depression.

It describes posts and diagnoses no one.
"""

import os

import lazy_loader

# ONNX Runtime would otherwise report its use to Microsoft from the moment it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# The names in `__init__.pyi` are imported on first use, so that `m3h --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
