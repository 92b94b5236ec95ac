"""The figures that Mazhar et al. (2025) report."""

from m3h_local.tasks import fold

# In percent: macro-F1 and weighted F1 on depression, then the same two on anxiety.
Reported = tuple[float, float, float, float]

BACKBONES = {
    "google-bert/bert-base-uncased": "BERT",
    "microsoft/deberta-v3-base": "DeBERTa-v3",
    "mental/mental-bert-base-uncased": "MentalBERT",
    "facebook/bart-base": "BART",
    "Tianlin668/MentalBART": "MentalBART",
}
PICTURE_ROW = "ocr+image"

# Table 4. For the last row on AxiOM, Table 2 gives a weighted F1 of 70.10.
COMPONENTS = {
    "ocr": (58.50, 58.91, 62.82, 62.62),
    "ocr+ocr-rag": (66.01, 67.33, 62.54, 62.53),
    "fcs": (61.18, 62.05, 57.00, 58.01),
    "fcs+fcs-rag": (66.42, 67.65, 60.45, 60.69),
    "ocr+fcs": (63.32, 64.09, 64.28, 64.97),
    "ocr+fcs+fcs-rag": (65.20, 66.75, 64.94, 64.95),
    "ocr+ocr-rag+fcs": (66.06, 66.01, 61.82, 61.79),
    "ocr+ocr-rag+fcs+fcs-rag": (67.52, 68.79, 70.00, 70.00),
}
# Table 2, by source of reasoning, in the order of BACKBONES.
_BACKBONES = {
    "": [
        (58.16, 57.12, 62.99, 63.06),
        (57.99, 57.40, 62.03, 61.86),
        (59.14, 60.03, 63.41, 63.40),
        (41.56, 38.35, 62.82, 62.62),
        (54.19, 52.55, 64.97, 64.88),
    ],
    "comet": [
        (58.71, 58.14, 61.00, 61.00),
        (58.81, 58.90, 60.52, 60.17),
        (60.11, 60.79, 63.00, 63.00),
        (62.55, 63.28, 62.71, 62.61),
        (62.94, 63.43, 63.97, 63.86),
    ],
    "llava": [
        (63.97, 66.15, 62.43, 62.38),
        (60.80, 60.55, 60.70, 60.80),
        (65.45, 63.02, 63.00, 63.00),
        (67.00, 68.55, 64.01, 64.02),
        (65.06, 66.00, 65.03, 65.07),
    ],
    "gpt4o": [
        (58.65, 59.05, 62.01, 62.02),
        (59.87, 59.61, 61.33, 62.40),
        (60.80, 60.29, 62.38, 62.52),
        (63.32, 64.09, 64.00, 64.05),
        (63.26, 64.82, 65.51, 65.54),
    ],
}
YADAV = (63.58, 64.59, 64.21, 65.34)


def backbone_figures(model: str, source: str) -> Reported | None:
    rows = _BACKBONES.get(fold(source).replace("_", ""))
    return rows[list(BACKBONES).index(model)] if rows and model in BACKBONES else None
