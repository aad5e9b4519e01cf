"""Runs `lvad-ops` as a user would, and measures it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def command(*arguments: object) -> tuple[dict, float, float]:
    """The JSON output, the seconds taken and the peak memory in GB."""
    start = time.perf_counter()
    line = [Path(sys.executable).with_name("lvad-ops"), *map(str, arguments), "--json"]
    process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    facts = json.load(process.stdout)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise SystemExit(f"{line}: {facts}")
    return facts, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
