import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import print_counts, print_json
from m3h_local.notices import count, some


def inspect(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    page: options.PageFlags,
    data: options.DataArgument,
    task: options.TaskOption,
    as_json: options.JsonOption = False,
    report: options.ReportOption = None,
) -> None:
    """Show what was read, left out and duplicated. No model is loaded.

    Example: m3h inspect labelled.csv --task anxiety --report dataset.html
    """
    found = m3h_local.inspect(
        reading.source(data), task=task, settings=flags.settings(), report=page.report(report)
    )
    if as_json:
        print_json(found)
        return
    print(
        f"{count(found.n, 'row')}: {found.with_text:,} with text, "
        f"{found.with_reasoning:,} with reasoning, {found.with_image:,} with an image."
    )
    if any(found.labels.values()):
        print_counts(found.labels)
    if found.languages:
        print("Languages:")
        print_counts(found.languages)
    if found.left_out:
        print("Left out:")
        print_counts(found.left_out)
    if found.reposts:
        print(
            f"{count(len(found.reposts), 'meme')} reposted, "
            f"{found.reposts_with_conflicting_labels:,} with conflicting labels. The most repeated:"
        )
        print_counts({some(ids): len(ids) for ids in found.reposts[:3]})
    for ids in found.repeated_pictures[:3]:
        print(
            f"One picture occurs {len(ids):,} times: {some(ids, most=3)}. "
            "If it is a placeholder for removed posts, drop those rows."
        )
