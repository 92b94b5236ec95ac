"""How many memes labelled Self-Harm a report would blur by their words alone.

python -m benchmarks.blurring val.json
"""

import sys

from m3h_local import load_settings
from m3h_local.data.sources import load
from m3h_local.reports.sensitive import may_show_self_harm
from m3h_local.tasks import load_task

if __name__ == "__main__":
    memes = load(sys.argv[1], load_task("depression"), load_settings("cpu")).memes
    for title, wanted in (("Labelled Self-Harm", True), ("Others", False)):
        own = [meme for meme in memes if ("Self-Harm" in meme.labels) == wanted]
        by_text = sum(may_show_self_harm([meme.ocr_text], (), {}) for meme in own)
        by_all = sum(may_show_self_harm([m.ocr_text, m.unparsed_reasoning, *m.sections], (), {}) for m in own)
        print(
            f"{title}: of {len(own)}, {by_text} are blurred by their text, and {by_all} with the reasoning."
        )
