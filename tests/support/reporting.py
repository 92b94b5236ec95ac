"""Invented predictions, and ways to read a report as a person would."""

from m3h_local.data.task_files import load_task
from m3h_local.records import Neighbor, Prediction

ANXIETY = load_task("anxiety")


def prediction(name, label="Nervousness", score=0.8, task=ANXIETY, **fields):
    rest = 0.05 if task.multi_label else (1 - score) / (len(task.labels) - 1)
    values = {
        "id": str(name),
        "image": None,
        "status": "ok",
        "error": None,
        "labels": [label],
        "scores": dict.fromkeys(task.labels, rest) | {label: score},
        "unfamiliar": False,
        "group": str(name),
        "ocr_text": f"caption {name}",
        "ocr_source": "supplied",
        "cause_effect": "A cause.",
        "figurative_understanding": "A joke.",
        "mental_state": "Tense.",
        "reasoning_source": "supplied:sections",
        "neighbors": [Neighbor("near", [label], 0.5)],
    }
    return Prediction(**values | fields)


def failure(name):
    return prediction(name, status="error", error="unreadable", labels=[], scores={}, unfamiliar=None)


def shown_ids(page):
    return page.locator("#cards .id").all_inner_texts()


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return path


def cells(page, table):
    rows = page.locator(f"{table} tbody tr").all()
    return {
        row.locator("th").inner_text(): [" ".join(t.split()) for t in row.locator("td").all_inner_texts()]
        for row in rows
    }
