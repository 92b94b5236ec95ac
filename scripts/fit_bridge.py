"""Fits the map from the multilingual embedder's vectors to the English embedder's, and writes it.

It learns from no meme: only from the shipped, model-written captions, and from pieces of those with words of
the English model's vocabulary put in, which cover the subjects that the captions lack.
"""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from m3h_local.files import RESOURCES, read_rows
from m3h_local.records import Meme
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.features import bridge
from m3h_local.stages.features.blocks import TEXT_EMBEDDING
from m3h_local.stages.features.sentence_embedding import Embedder

WORDS, WORDS_A_PIECE, PIECE_LENGTH, PENALTY = 15_000, 3, 5, 0.5


def texts_to_learn(settings: Settings) -> list[str]:
    tables = sorted((RESOURCES / "starter").glob("*.jsonl"))
    captions = [row["ocr_text"] for table in tables for row in read_rows(table)]
    tokens, draw = Embedder(settings).stored.tokenizer().get_vocab(), random.Random(0)
    words = [
        own for own in sorted(tokens, key=tokens.get) if own.isascii() and own.isalpha() and len(own) > 2
    ]
    draw.shuffle(words := words[:WORDS])
    pieces = []
    for at in range(0, len(words), WORDS_A_PIECE):
        piece = draw.choice(captions).split()
        start = draw.randrange(max(1, len(piece) - PIECE_LENGTH))
        piece = piece[start : start + PIECE_LENGTH]
        for word in words[at : at + WORDS_A_PIECE]:
            piece.insert(draw.randrange(len(piece) + 1), word)
        pieces.append(" ".join(piece))
    return captions + pieces


def write_bridge(path: Path, texts: Sequence[str], settings: Settings) -> None:
    """By ridge regression."""
    memes = [Meme(text, ocr_text=text) for text in (bridge.PROBE, *texts)]
    source, target = (
        kind(settings).extract(memes).blocks[TEXT_EMBEDDING]
        for kind in (bridge.MultilingualEmbedder, Embedder)
    )
    centred = source - source.mean(axis=0)
    weights = np.linalg.solve(centred.T @ centred + PENALTY * np.eye(centred.shape[1]), centred.T @ target)
    arrays = {"weights": weights, "intercept": target.mean(axis=0) - source.mean(axis=0) @ weights}
    arrays |= {"multilingual": source[0], "embedder": target[0]}
    save_file({name: np.ascontiguousarray(own, np.float16) for name, own in arrays.items()}, path)


if __name__ == "__main__":
    defaults = load_settings("cpu", overrides={"precision": "fp32"})
    write_bridge(bridge.FILE, texts_to_learn(defaults), defaults)
