"""Splits validation rows off training data, by label and by group."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from m3h_local.errors import M3HError
from m3h_local.notices import log, some
from m3h_local.records import Meme


def split_validation(
    memes: Sequence[Meme], share: float, seed: int, can_spare: bool = False
) -> tuple[list[Meme], list[Meme]]:
    """Hold out whole groups until each label has its share, and leave each a training row.

    If that leaves nothing to hold out and the caller `can_spare` a label's only group, one such is taken.
    """
    labels_of: dict[str, Counter[str]] = defaultdict(Counter)
    for meme in memes:
        labels_of[meme.group].update(meme.labels)
    totals = Counter(label for meme in memes for label in meme.labels)
    groups = sorted(labels_of)
    random.Random(seed).shuffle(groups)

    held_groups: set[str] = set()
    held: Counter[str] = Counter()
    for label in sorted(totals, key=lambda name: (totals[name], name)):
        wanted = max(1, round(share * totals[label]))
        # A heavily reposted meme would overshoot the share, so it is taken only as a last resort.
        for group in sorted(groups, key=lambda name: labels_of[name][label] > wanted):
            if held[label] >= wanted:
                break
            labels = labels_of[group]
            leaves_some = all(held[name] + number < totals[name] for name, number in labels.items())
            if labels[label] and group not in held_groups and leaves_some:
                held_groups.add(group)
                held.update(labels)

    if not held_groups and can_spare and len(groups) > 1:
        held_groups, held = {groups[0]}, labels_of[groups[0]]
    if not held_groups:
        raise M3HError(
            "There are too few distinct memes to split off validation rows. Add two or more a label."
        )
    for label in () if can_spare else totals.keys() - held.keys():
        rows = [meme.reference for meme in memes if label in meme.labels]
        log.warning(f"'{label}' is too rare to split, so it is trained on but not validated: {some(rows)}.")
    training = [meme for meme in memes if meme.group not in held_groups]
    return training, [meme for meme in memes if meme.group in held_groups]


def deal_folds(memes: Sequence[Meme], folds: int, seed: int) -> list[int]:
    """Each meme's fold. Whole groups are dealt out in turn, sorted by their rarest label."""
    totals = Counter(label for meme in memes for label in meme.labels)
    rarest = {meme.group: min((totals[label], label) for label in meme.labels) for meme in memes}
    if len(rarest) < folds:
        raise M3HError(f"{len(rarest)} distinct memes do not make {folds} folds. Lower --folds.")
    groups = sorted(rarest)
    random.Random(seed).shuffle(groups)
    fold_of = {group: turn % folds for turn, group in enumerate(sorted(groups, key=rarest.__getitem__))}
    return [fold_of[meme.group] for meme in memes]
