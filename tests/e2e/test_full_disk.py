import contextlib
import io
import subprocess
from pathlib import Path

import pytest

from m3h_local.cli import main
from tests.support.isolation import in_namespaces


def work_on_a_growing_disk(commands, disk):
    """Repeat each command with a little more room until it succeeds; return how the attempts ended."""
    Path(disk).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk], check=True)
    kilobytes, endings = 4, []
    for command in commands:
        code = None
        while code != 0 and kilobytes < 10_000:
            with contextlib.redirect_stderr(io.StringIO()) as notices:
                try:
                    main(command)
                except SystemExit as exit_:
                    code = exit_.code
            last_notice = notices.getvalue().rstrip().rpartition("\n")[2]
            endings.append([command[0], code, Path(command[-1]).exists(), last_notice])
            kilobytes = int(1.2 * kilobytes) + 8 if code else kilobytes
            subprocess.run(["mount", "-o", f"remount,size={kilobytes}k", disk], check=True)
    return endings


@pytest.mark.slow
def test_a_full_disk_is_named_wherever_it_strikes_and_the_cache_stays_usable(
    config_file, run, table, memes, tmp_path
):
    disk = tmp_path / "disk"
    flags = ["--config", config_file, "--cache", disk / "cache", "--out"]
    commands = [
        ["predict", memes, "--run", run, *flags, disk / "p.jsonl"],
        ["prepare", table, "--task", "anxiety", *flags, disk / "prepared"],
        ["train", "--task", "anxiety", "--train", table, *flags, disk / "run"],
    ]
    endings = in_namespaces(work_on_a_growing_disk, commands, disk, home=tmp_path / "home")

    assert [command for command, code, _, _ in endings if code == 0] == ["predict", "prepare", "train"]
    failures = [ending for ending in endings if ending[1] != 0]
    assert len(failures) > 10
    for _, code, has_output, message in failures:
        assert (code, has_output) == (2, False), message
        assert "is full. Free some space" in message
