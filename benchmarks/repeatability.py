"""How well two separate runs agree: the overlap of each candidate's 95 % intervals, and the noise floor.

python benchmarks/repeatability.py                       the default cases, in about a minute
python benchmarks/repeatability.py spmm mesh:1e6 --cold  any arguments of `autotune run`
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autotune.lab.results.store import read_cases
from autotune.lab.scoring import noise_floor
from autotune.measure.records import Case, Timing

CLI = Path(__file__).parents[1] / "cli.py"
DEFAULT_CASES = ["generated:20", "graph", "mesh:3e4", "--max-orders", "6", "--max-work", "1e7"]


def timed_twice(first: Case, second: Case) -> list[tuple[Timing, Timing]]:
    """One pair for each piece of code, since candidates with equal code share a time."""
    later = {timing.code: timing for timing in second.timings if timing.status == "ok"}
    earlier = {timing.code: timing for timing in first.timings if timing.status == "ok"}
    return [(earlier[code], later[code]) for code in earlier.keys() & later.keys()]


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number in (1, 2):
            began = time.monotonic()
            command = [sys.executable, str(CLI), "run", *arguments, "--results", folder]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            print(f"run {number}: {time.monotonic() - began:.0f} s")
        cases = read_cases([Path(folder)])
    runs: dict[object, list[Case]] = {}
    for case in cases:
        runs.setdefault(case.identity, []).append(case)
    pairs = [pair for both in runs.values() for pair in timed_twice(*both)]
    overlapping = sum(a.low <= b.high and b.low <= a.high for a, b in pairs)
    width = statistics.median(timing.high / timing.low for pair in pairs for timing in pair)
    print(
        f"{cases[0].setting}\n{len(runs)} cases; {sum(case.busy for case in cases)} of their runs were busy"
    )
    print(f"intervals that overlap: {overlapping} of {len(pairs)}, {overlapping / len(pairs):.1%}")
    print(f"median interval, high over low: {width:.3f}")
    if floor := noise_floor(cases, cases[0].setting):
        print(f"noise floor: {floor.mean.value:.4f} ({floor.mean.low:.4f} to {floor.mean.high:.4f})")


if __name__ == "__main__":
    main(sys.argv[1:] or DEFAULT_CASES)
