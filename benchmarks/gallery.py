"""How long `lvad-ops up` takes to serve a gallery page, of a small audit and of a large one."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks import tables
from benchmarks.generated import generated_audit
from lvad_ops.home import Home

CLASSES, WIDTH, ROUNDS = 10, 64, 15
PAGES = {
    "Flagged, first page": "?view=flagged",
    "Outliers, second page": "?view=outlier&page=2",
    "One class, middle page": "?view=all&label=c3&page={middle}",
    "An opened image": "/images/5",
    "A search": "?view=all&q=c3+1",
    "Sorted by name": "?view=all&sort=name",
    "Undecided": "?view=all&decision=none",
    "Similar images": "?view=all&similar=5",
    "Classes": "/classes",
    "The map": "/map",
}


def measure(client: httpx.Client, runs: dict[int, str]) -> None:
    tables.header("Page", *(f"{rows:,} rows, ms" for rows in runs), "Ratio", "First request, ms")
    for title, page in PAGES.items():
        times: dict[int, list[float]] = {rows: [] for rows in runs}
        for _ in range(ROUNDS):
            for rows, run in runs.items():
                start = time.perf_counter()
                answer = client.get(f"lvad-ops/{run}{page.format(middle=rows // CLASSES // 96)}")
                times[rows].append(time.perf_counter() - start)
                pictures = answer.raise_for_status().text.count("data:image/jpeg")
                assert pictures in ((0,) if page in ("/classes", "/map") else (5, 48)), page
        small, large = (1000 * statistics.median(each) for each in times.values())
        tables.row(
            title,
            f"{small:.0f}",
            f"{large:.0f}",
            f"{large / small:.2f}x",
            f"{1000 * times[max(runs)][0]:.0f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 1_000_000])
    parser.add_argument("--port", default="8089")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = Home.prepare(Path(scratch)).store
        runs = {
            rows: generated_audit(store, f"rows-{rows}", rows, CLASSES, WIDTH).run_location
            for rows in arguments.rows
        }
        up = [Path(sys.executable).with_name("lvad-ops"), "up", "--home", scratch]
        with subprocess.Popen(
            [*up, "--port", arguments.port], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                said = "".join(server.stdout.readline() for _ in range(3))
                login = {"username": "admin", "password": re.search(r"Password +(\S+)", said)[1]}
                url = f"http://127.0.0.1:{arguments.port}/"
                client = httpx.Client(base_url=url, trust_env=False, timeout=120)
                token = client.post("auth/token", json=login).json()["access_token"]
                client.headers["Authorization"] = f"Bearer {token}"
                measure(client, runs)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
