"""Adds ten memes of one label to the starter, and counts the other labels' memes that then get that label.

python -m benchmarks.corrections labelled-with-reasoning.json --task anxiety
"""

from statistics import fmean

from benchmarks.labelled_rows import Labelled, parser_for

CORRECTIONS, MOST_SCORED = 10, 300


def main() -> None:
    data = Labelled.read(parser_for(__doc__).parse_args(), reasoner="local")
    order, starter = data.split(len(data.memes), 0, 0)[0], data.train("starter")
    print("| Label | Other labels' memes: before | After | Its own: before | After |\n|---|---|---|---|---|")
    for label in data.task.labels:
        added = [row for row in order if data.memes[row].labels == (label,)][:CORRECTIONS]
        groups = {data.memes[row].group for row in added}
        scored = [row for row in order if data.memes[row].group not in groups][:MOST_SCORED]
        runs = (starter, data.train("starter", add=[data.table(added)]))
        given = [dict(zip(scored, data.predict(run, data.table(scored)), strict=True)) for run in runs]
        shares = [
            fmean(label in own[row].labels for row in scored if (label in data.memes[row].labels) == is_its)
            for is_its in (False, True)
            for own in given
        ]
        print(f"| {label} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
