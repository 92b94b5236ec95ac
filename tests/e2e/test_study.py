"""A study that goes three times round. Each figure that is printed is worked out again from the files."""

import random
import re
import shlex
from collections import Counter

import pytest
from sklearn.metrics import f1_score

from m3h_local import load_settings
from m3h_local.cli import main
from tests.support import tiny_models
from tests.support.codebook import TASK, rows
from tests.support.invented import draw_caption, read_rows, write_rows
from tests.support.labelling import session_for
from tests.support.reporting import saved


@pytest.fixture
def study(knowing, tmp_path, monkeypatch):
    """By id, the labels that the coder would give. A fifth of the captions mislead."""
    monkeypatch.chdir(tmp_path)
    own = {"picture.model": tiny_models.save_siglip(tmp_path / "siglip"), "reasoner.engine": "none"}
    tiny_models.write_config(tmp_path / "tiny.toml", knowing | own)
    definitions = "".join(f'{label} = "{text}"\n' for label, text in TASK.labels.items())
    (tmp_path / "hobbies.toml").write_text(f'name = "hobbies"\n[labels]\n{definitions}')
    posts, draws = rows(25), random.Random(0)
    table = [
        {"id": row["id"], "text": row["text"], "image": f"memes/{row['id']}.png"}
        for row in posts
        if draw_caption(tmp_path / "memes" / f"{row['id']}.png", row["id"], size=(200, 60))
    ]
    write_rows(tmp_path / "posts.jsonl", table)
    return {
        row["id"]: draws.choice(list(TASK.labels)) if draws.random() < 0.2 else row["label"] for row in posts
    }


def label_on_the_page(out, truth, number, **options):
    with session_for("posts.jsonl", out, load_settings(config="tiny.toml"), **options) as session:
        for _ in range(number):
            item = session.upcoming("useful", "", [])[0]
            session.decide(item["row"], [truth[item["id"]]], None, False)
    return labels_in(out)


def labels_in(path):
    return {row["id"]: row["labels"][0] for row in read_rows(path)}


def correct_in_the_report(page, report, truth, names):
    page.goto(report.as_uri())
    for name in names:
        form = page.get_by_role("form", name=f"Labels of {name}", exact=True)
        page.fill("[name=search]", name)
        form.get_by_role("radio", name=truth[name]).check()
        if form.get_by_role("button", name="Undo").is_hidden():
            form.get_by_role("button", name="Confirm").click()
    return labels_in(saved(page, report.with_name("corrections.jsonl"))), page.inner_text("#retrain")


def corrected_share(label, given, known, sample):
    rest = [name for name in given if name not in known]
    total = sum(own == label for own in known.values())
    for was_given in (True, False):
        stratum = [name for name in rest if (given[name] == label) == was_given]
        sampled = [sample[name] == label for name in stratum if name in sample]
        total += len(stratum) * (sum(sampled) / len(sampled) if sampled else was_given)
    return total / len(given)


@pytest.mark.slow
def test_every_decision_is_in_the_last_run_and_every_figure_is_right(study, m3h, page, tmp_path, capsys):
    def run_command(line):
        result = m3h(*shlex.split(line)[1:])
        assert result.code == 0, result.err
        return result.out

    decided = label_on_the_page(tmp_path / "decisions.jsonl", study, 16, task="hobbies.toml")
    run = "runs/mine"
    run_command(f"m3h train --task hobbies.toml --train decisions.jsonl --background starter --out {run}")
    for _ in range(3):
        decided |= label_on_the_page(tmp_path / "decisions.jsonl", study, 4, run=run)
        run_command(f"m3h train --from {run} --add decisions.jsonl --out {run} --force")
        run_command(f"m3h predict posts.jsonl --run {run} --out labels.jsonl --report report.html")
        unseen = [name for name in study if name not in decided][:3]
        corrections, command = correct_in_the_report(page, tmp_path / "report.html", study, unseen)
        assert corrections.keys() >= set(unseen)
        run_command(command)
        decided, run = decided | corrections, shlex.split(command)[-1]
        assert labels_in(tmp_path / run / "examples.jsonl") == decided
        assert all(row["image_hash"] for row in read_rows(tmp_path / run / "examples.jsonl"))
        assert len(read_rows(tmp_path / run / "background.jsonl")) > 300

        printed = run_command(f"m3h predict posts.jsonl --run {run} --out labels.jsonl")
        given = labels_in(tmp_path / "labels.jsonl")
        assert {label: int(n) for n, label in re.findall(r"(?m)^ +(\d+)  (\w+)$", printed)} == Counter(
            given.values()
        )

        sample = label_on_the_page(tmp_path / "sample.jsonl", study, 20, task="hobbies.toml", blind=True)
        printed = run_command(f"m3h evaluate sample.jsonl --run {run}")
        for kind, names in (("", list(sample)), (" unseen in training", sample.keys() - decided.keys())):
            true, predicted = ([own[name] for name in names] for own in (sample, given))
            score = f1_score(true, predicted, labels=sorted(set(true)), average="macro")
            assert f"{len(names)} rows{kind}: macro-F1 {100 * score:.1f} " in printed

        with pytest.raises(SystemExit, match="0"):
            main(shlex.split("report labels.jsonl --labelled sample.jsonl --out shares.html"))
        lines = re.findall(r"([\d.]+)% \[.*corrected +([\d.]+)% \[.*\]  (.+)", capsys.readouterr().out)
        shares = {label: (float(raw) / 100, float(corrected) / 100) for raw, corrected, label in lines}
        for label in (*TASK.labels, "none"):
            raw = Counter(given.values())[label] / len(given)
            assert shares[label][0] == pytest.approx(raw, abs=6e-4)
            # Another estimator, from the chosen labels alone, comes close.
            assert shares[label][1] == pytest.approx(corrected_share(label, given, decided, sample), abs=0.06)
        assert shares["any label"] == pytest.approx([1 - own for own in shares["none"]], abs=2e-3)
    assert run == "runs/mine-4"
