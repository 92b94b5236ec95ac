"""Starts one agreed file from several coders' files, which it only reads."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from m3h_local.app.decision_file import kinds_of, read_entries
from m3h_local.app.decisions import Decisions
from m3h_local.app.entries import Entry, Places, former_labels
from m3h_local.errors import M3HError
from m3h_local.notices import count, log, some
from m3h_local.records import CORRECTIONS_VERSION, UNSETTLED

_ADVICE = "Give --settle the files that the coders' `m3h label` wrote."


class Settlement:
    def __init__(self, files: Sequence[str | Path], out: Path) -> None:
        paths = list({Path(own).expanduser().resolve(): Path(own).expanduser() for own in files}.values())
        if len(paths) < 2:
            raise M3HError(f"Settling takes two coders' files or more. {_ADVICE}")
        if out.resolve() in (path.resolve() for path in paths):
            raise M3HError(f"{out} is a coder's own file, which never changes. Choose another --out.")
        self.files = {path: read_entries(path, _ADVICE) for path in paths}
        if empty := [str(path) for path, own in self.files.items() if not own]:
            raise M3HError(f"{empty[0]} does not exist, or holds no decision. {_ADVICE}")
        if len(kinds := kinds_of([entry for own in self.files.values() for entry in own])) > 1:
            raise M3HError(
                "Some of those files hold a blind sample and some do not, and the two kinds never mix."
            )
        self.is_blind = kinds == {True}

    def carry_over(self, decisions: Decisions) -> None:
        """What the coders agree on is decided, and the rest awaits. What has been settled stays."""
        if decisions.entries and not any("coders" in own for own in decisions.entries.values()):
            raise M3HError(
                f"{decisions.path} holds other decisions, and is no agreed file. Choose another --out."
            )
        coding, changes, given = decisions.coding, {}, self._by_row(decisions)
        for row, entries in given.items():
            answers = {
                name: {"labels": own["labels"], "note": own.get("note") or ""}
                for name, own in entries.items()
            }
            held, first = decisions.entry(row), next(iter(entries.values()))
            if held.get("coders") == answers:
                continue
            entry = {name: own for name, own in first.items() if name not in ("coder", "note", "earlier")}
            entry |= decisions.places.of(decisions.pool.memes[row]) | {"format_version": CORRECTIONS_VERSION}
            said = {frozenset(coding.names(own["labels"])) for own in entries.values()}
            # A coder may have since gone back, and must not overrule a settled label unseen.
            if held.get("settled"):
                said.add(frozenset(coding.names(held["labels"])))
            if len(said) > 1:
                entry |= {"labels": [], "review": UNSETTLED, "definitions": {}}
            changes[row] = entry | former_labels(held) | {"coders": answers}
        decisions.replace_entries(changes)
        alone = sum(len(own) == 1 for own in given.values())
        unsettled = sum(own["review"] == UNSETTLED for own in decisions.entries.values())
        log.info(
            f"The coders labelled {count(len(given), 'meme')}"
            + f", {alone:,} of them by one coder alone" * bool(alone)
            + f". {count(unsettled, 'disagreement')} to settle."
        )

    def _by_row(self, decisions: Decisions) -> dict[int, dict[str, Entry]]:
        """By coder's name, what each said of each meme."""
        given, names = defaultdict[int, dict[str, Entry]](dict), set[str]()
        for path, entries in self.files.items():
            name = next((str(own["coder"]) for own in entries if own.get("coder")), path.stem)
            names.add(name := name if name not in names else f"{name} ({len(names) + 1})")
            places, rows, lost = Places(decisions.pool, path), set[int](), []
            for entry in entries:
                if (row := places.row_of(entry, rows)) is None:
                    lost.append(str(entry["id"]))
                else:
                    rows.add(row)
                    given[row][name] = entry
            if lost:
                raise M3HError(
                    f"The input lacks some memes of {path}: {some(lost)}. Give the input that it was made on."
                )
        return given
