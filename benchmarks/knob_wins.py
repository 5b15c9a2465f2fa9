"""How often each knob and each format wins a survey: the best schedule with it beats the best without."""

from collections import Counter
from pathlib import Path

import click

from autotune.compiler.knobs import KNOBS
from autotune.compiler.knobs.knob import Knob
from autotune.lab import scoring
from autotune.lab.results.store import read_cases

# The best of several noisy times wins by less than this by chance.
_CLEAR_GAIN = 1.1


def _named(knob: Knob) -> str:
    kind = str(knob.value).rpartition(":")[2].partition("(")[0]
    return f"{knob.name}={kind}" if knob.name in ("restore", "values") else knob.name


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(folders: tuple[Path, ...]) -> None:
    compared, won = Counter[str](), Counter[str]()
    for case in (case for own in scoring.surveys(read_cases(folders)).values() for case in own):
        times = [(t.seconds, {*map(_named, t.schedule.knobs)}) for t in case.timings if t.status == "ok"]
        for name in {name for _, names in times for name in names}:
            if without := [seconds for seconds, names in times if name not in names]:
                compared[name] += 1
                won[name] += min(without) > _CLEAR_GAIN * min(seconds for seconds, _ in times)
    print("| knob | surveys with and without it | wins by a tenth |\n|---|---|---|")
    for name in sorted(compared, key=lambda name: won[name] / compared[name]):
        print(f"| `{name}` | {compared[name]} | {won[name]} |")
    surveyed = {name.partition("=")[0] for name in compared}
    print(f"\nIn no survey: {', '.join(name for name in KNOBS if name not in surveyed)}.")


if __name__ == "__main__":
    main()
