"""The benchmark's own arithmetic and wiring. No timing is judged here."""

import pytest
import torch

from benchmarks.speed import bart, job, reasoning
from benchmarks.speed.__main__ import main
from benchmarks.speed.limits import Limits, counting_products
from tests.support.overrides import FP32


def test_a_product_waits_for_its_arithmetic_or_for_its_weights():
    layer = torch.nn.Linear(10, 20)
    with counting_products() as products:
        layer(torch.ones(1, 10))
        layer(torch.ones(5, 4, 10))
    # 800 bytes of weights each time, for 400 operations and then 8,000.
    assert Limits(operations=1000, bandwidth=100).floor(products) == 8 + 8
    assert Limits(operations=100, bandwidth=100).floor(products) == 8 + 80


def test_sections_that_loop_or_stop_short_are_counted():
    sections = ['She says "no."', "it goes on and " * 3 + "ends.", "It was cut…"]
    assert reasoning.quality(sections) == "3 sections of 6.3 words: 2 end at a sentence, 1 loop"


@pytest.mark.overrides(FP32)
@pytest.mark.slow
def test_each_stage_runs_beside_its_baseline(config_file, run, table, monkeypatch, capsys):
    for module in ("__main__", "reasoning", "bart"):
        for name in ("apart", "as_command"):
            monkeypatch.setattr(f"benchmarks.speed.{module}.{name}", lambda work, *args: work(*args))
    monkeypatch.setattr("benchmarks.speed.__main__.measure_limits", lambda _: Limits(1e11, 1e10))
    monkeypatch.setattr("benchmarks.speed.__main__.route_notices", lambda: None)
    monkeypatch.setattr(bart, "TRAINED_ROWS", 8)
    stages = [f"--only={name}" for name in ("reasoning", "training", "classifying")]
    main([*stages, f"--config={config_file}", f"--run={run}", f"--rows={table}", "--row-limit=12"])
    printed = capsys.readouterr().out
    assert printed.count("stock: ") == printed.count("m3h: ") == printed.count("layers need") == 3
    assert "12 sections of" in printed
    assert "the same top label as in fp32 for 12 of 12 rows" in printed


@pytest.mark.slow
def test_the_whole_job_is_timed_with_each_way_of_reasoning(settings, memes):
    printed = "\n".join(job.compare(memes, None, settings))
    assert printed.count("memes an hour; 3 in") == printed.count("identical output: True") == 3
    assert "with reasoning for 3" in printed
    assert printed.count("3 labels as with no reasoner") == 3
