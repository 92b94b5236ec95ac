from typing import Annotated

import typer

from m3h_local.cli import options
from m3h_local.cli.console import is_first_rank, print_json
from m3h_local.errors import M3HError


def doctor(
    flags: options.SettingFlags,
    run: options.RunOption = None,
    as_json: options.JsonOption = False,
    try_stages: Annotated[
        bool, typer.Option("--try", help="Also run each stage on two drawn memes, downloading what it needs.")
    ] = False,
    deepspeed_config: options.ZeroOption = None,
    local_rank: options.RankOption = None,
) -> None:
    """Check the devices, libraries, models and disk, and say how to mend each fault.

    Example: m3h doctor --models models/ --try
    """
    from m3h_local.api.doctor import checks

    settings, found = flags.settings(), []
    if not as_json and is_first_rank():
        print(f"With the {settings.preset} preset:")
    for check in checks(settings, run, try_stages, options.zero_config(deepspeed_config, local_rank)):
        found.append(check)
        if not as_json:
            fix = f"\n{'':<8} Fix: {check.fix}" if check.fix else ""
            print(f"{check.status:<8} {check.subject}: {check.finding}{fix}", flush=True)
    if as_json and found:
        print_json({"preset": settings.preset, "checks": found})
    if faults := [check.subject for check in found if check.status == "fault"]:
        raise M3HError(f"This machine is not ready: {', '.join(faults)}. Apply the fix given for each.")
