"""Label memes by any codebook, such as the built-in symptoms of anxiety or depression.

It describes posts and diagnoses no one.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from m3h_local.analysis.prevalence import Prevalence
    from m3h_local.api.cache import cache_sizes, clear_cache
    from m3h_local.api.demo import demo
    from m3h_local.api.doctor import doctor
    from m3h_local.api.evaluate import Evaluation, evaluate
    from m3h_local.api.inspect import Inspection, inspect
    from m3h_local.api.labeller import Labeller
    from m3h_local.api.models import FetchedModel, Verification, fetch_models, verify_models
    from m3h_local.api.predict import predict
    from m3h_local.api.prepare import Preparation, prepare
    from m3h_local.api.report import report
    from m3h_local.api.train import train
    from m3h_local.app.label import label
    from m3h_local.classifier.run.store import Run, load_run
    from m3h_local.data.loaded import Source
    from m3h_local.errors import M3HError
    from m3h_local.experiments.ablate import ablate
    from m3h_local.experiments.compare import compare
    from m3h_local.experiments.distill import Distillation, distill
    from m3h_local.experiments.ratings import LabelAgreement, Ratings, ratings
    from m3h_local.experiments.reproduce import Reproduction, reproduce
    from m3h_local.experiments.results import Ablation
    from m3h_local.experiments.verdicts import Comparison
    from m3h_local.records import Check, Evidence, Neighbor, Prediction, Predictions
    from m3h_local.reports.options import Report
    from m3h_local.settings import Settings, load_settings

__all__ = [
    "Ablation",
    "Check",
    "Comparison",
    "Distillation",
    "Evaluation",
    "Evidence",
    "FetchedModel",
    "Inspection",
    "LabelAgreement",
    "Labeller",
    "M3HError",
    "Neighbor",
    "Prediction",
    "Predictions",
    "Preparation",
    "Prevalence",
    "Ratings",
    "Report",
    "Reproduction",
    "Run",
    "Settings",
    "Source",
    "Verification",
    "ablate",
    "cache_sizes",
    "clear_cache",
    "compare",
    "demo",
    "distill",
    "doctor",
    "evaluate",
    "fetch_models",
    "inspect",
    "label",
    "load_run",
    "load_settings",
    "predict",
    "prepare",
    "ratings",
    "report",
    "reproduce",
    "train",
    "verify_models",
]

# ONNX Runtime would otherwise report its use to Microsoft from the moment it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `m3h --help` does not wait for torch.
_HOMES = {
    "api.cache": ("cache_sizes", "clear_cache"),
    "api.doctor": ("doctor",),
    "api.demo": ("demo",),
    "api.evaluate": ("Evaluation", "evaluate"),
    "api.inspect": ("Inspection", "inspect"),
    "api.labeller": ("Labeller",),
    "api.models": ("FetchedModel", "Verification", "fetch_models", "verify_models"),
    "api.predict": ("predict",),
    "api.prepare": ("Preparation", "prepare"),
    "api.report": ("report",),
    "api.train": ("train",),
    "app.label": ("label",),
    "classifier.run.store": ("Run", "load_run"),
    "data.loaded": ("Source",),
    "errors": ("M3HError",),
    "experiments.ablate": ("ablate",),
    "experiments.ratings": ("LabelAgreement", "Ratings", "ratings"),
    "experiments.compare": ("compare",),
    "experiments.distill": ("Distillation", "distill"),
    "experiments.reproduce": ("Reproduction", "reproduce"),
    "experiments.results": ("Ablation",),
    "experiments.verdicts": ("Comparison",),
    "records": ("Check", "Evidence", "Neighbor", "Prediction", "Predictions"),
    "reports.options": ("Report",),
    "analysis.prevalence": ("Prevalence",),
    "settings": ("Settings", "load_settings"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
