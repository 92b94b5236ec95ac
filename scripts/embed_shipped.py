"""Writes the default models' vectors for the built-in tasks' definitions and for the captions that ship."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from safetensors.numpy import save_file

from m3h_local.api.prediction.screen import SIGHTS
from m3h_local.classifier.definitions.fitting import picture_map
from m3h_local.classifier.definitions.wording import directions
from m3h_local.files import RESOURCES, read_rows
from m3h_local.records import Floats, Meme
from m3h_local.settings import load_settings
from m3h_local.stages.features import rounding, shipped
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.picture import PhraseEncoder
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.tasks import built_in_task, unrelated_captions


def main() -> None:
    settings = load_settings("cpu", overrides={"precision": "fp32", "round_vectors": False})
    embedder, phrases, found = Embedder(settings), PhraseEncoder(settings), dict[bytes, bytes]()

    def embed(extractor: Extractor, texts: Sequence[str]) -> Floats:
        memes = [Meme(text, ocr_text=text) for text in texts]
        vectors = extractor.extract(memes).blocks[extractor.blocks[0]]
        for meme, vector in zip(memes, vectors, strict=True):
            (item,) = extractor.inputs(meme)
            found[shipped.name_of(extractor.name, extractor.version, item.key)] = rounding.to_bytes(vector)
        return vectors

    for table in sorted((RESOURCES / "starter").glob("*.jsonl")):
        embed(embedder, [row["ocr_text"] for row in read_rows(table)])
    for task in (built_in_task("anxiety"), built_in_task("depression"), SIGHTS):
        directions(task.defined_labels, partial(embed, embedder))
        picture_map(task, unrelated_captions(), partial(embed, phrases))
    names, vectors = (
        np.array(list(map(list, own)), np.uint8) for own in zip(*sorted(found.items()), strict=True)
    )
    save_file({"names": names, "vectors": vectors}, shipped.FILE)


if __name__ == "__main__":
    main()
