"""`m3h` under the launcher, where the second rank dies at DIE_AT or stalls until the first has read all."""

import os
import sys
import time
from pathlib import Path

from m3h_local.cli import main
from m3h_local.stages.vlm.model import VisionModel
from tests.support.processes import die_at

answer, log_odds_of_yes = VisionModel.answer, VisionModel.log_odds_of_yes


def tallied(self, images, *rest):
    tallies, rank = Path(os.environ["TALLIES"]), os.environ["RANK"]
    with (tallies / rank).open("a") as tally:
        tally.write("." * len(images))
    deadline = time.monotonic() + 120
    while rank == "1" and time.monotonic() < deadline:
        if (tallies / "0").exists() and (tallies / "0").stat().st_size >= int(os.environ["STALL_UNTIL"]):
            break
        time.sleep(0.1)
    return answer(self, images, *rest)


def tallied_questions(*given):
    with Path(os.environ["TALLIES"], f"asked-{os.environ['RANK']}").open("a") as tally:
        tally.write(".")
    return log_odds_of_yes(*given)


if "TALLIES" in os.environ:
    VisionModel.answer, VisionModel.log_odds_of_yes = tallied, tallied_questions
elif os.environ["RANK"] == "1":
    name, call = os.environ["DIE_AT"].split()
    die_at(name, int(call))
main(sys.argv[1:])
