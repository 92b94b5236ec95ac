import json
from dataclasses import asdict

import m3h_local
from m3h_local.cli.options import JsonOption, RunOption, SettingFlags
from m3h_local.errors import M3HError


def doctor(flags: SettingFlags, run: RunOption = None, as_json: JsonOption = False) -> None:
    """Check the devices, libraries, models and disk, and say how to mend each fault. Nothing is downloaded.

    Example: m3h doctor --models models/
    """
    settings = flags.settings()
    checks = m3h_local.doctor(run=run, settings=settings)
    if as_json:
        print(json.dumps({"preset": settings.preset, "checks": list(map(asdict, checks))}, indent=2))
    else:
        print(f"With the {settings.preset} preset:")
        for check in checks:
            print(f"{check.status:<8} {check.subject}: {check.finding}")
            if check.fix:
                print(f"{'':<8} Fix: {check.fix}")
    if faults := [check.subject for check in checks if check.status == "fault"]:
        raise M3HError(f"This machine is not ready: {', '.join(faults)}. Apply the fix given for each.")
