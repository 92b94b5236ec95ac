"""What a training records about itself."""

from typing import Literal

from pydantic import BaseModel


class Epoch(BaseModel):
    loss: float
    validation_macro_f1: float


class BartFit(BaseModel):
    format_version: int = 1
    engine: Literal["torch", "deepspeed"]
    ranks: int
    global_batch: int
    precision: str
    epochs: list[Epoch]
    best_epoch: int
