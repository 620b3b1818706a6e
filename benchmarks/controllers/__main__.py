"""Drawbar against Kubernetes' Job controller, from outside, on a real API server. Linux only.

    make bench
    make bench ARGS="--only wide --rounds 1 --contestants drawbar --profile"

Contestants take turns, in rotating order. Each turn has a new process, warmed by one job, on an
emptied server, with no other controller running. All sign in as the administrator, whom the server
does not throttle. A time runs from before the first POST until a watch shows the last object.

The harness plays the kubelet, and starts pods once all that were submitted together exist: Running,
then Succeeded. A pod behind Drawbar's start gate gets one more status and waits to be let through,
and that counts against Drawbar, as do its Services. Requests are counted in the audit log.

The exit status is 1 if a target is missed, and 2 if something could not be measured.
"""

import argparse
import asyncio
import os
import platform
import pstats
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks.controllers import costs, races, report
from benchmarks.controllers.arena import Arena
from benchmarks.controllers.chart import chart
from benchmarks.controllers.commands import commands
from benchmarks.controllers.contestants import TITLES
from benchmarks.controllers.fleet import fleet
from benchmarks.controllers.rows import Row
from benchmarks.controllers.settings import Settings, say

TIMED = {
    "small": races.small,
    "wide": races.wide,
    "many": races.many,
    "fairness": races.fairness,
    "cpu": costs.cpu,
    "volume": costs.volume,
}
AUDITED = {"writes": costs.writes, "fleet": fleet}
GROUPS = [*TIMED, *AUDITED, "cli"]


async def measure(
    groups: list[str], settings: Settings, profiles: Path | None, conditions: dict[str, str]
) -> list[Row]:
    """A group that breaks is named in `conditions`, and costs the others nothing."""
    rows, broken = [], []
    # Unwinding stops the operator and removes the server's files.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    for table in (TIMED, AUDITED):
        if not (chosen := [name for name in table if name in groups]):
            continue
        async with Arena(audit=table is AUDITED, profiles=profiles).serving_turns() as arena:
            conditions["Kubernetes"] = arena.get("/version")["gitVersion"]
            if table is TIMED:
                await races.warm_up(arena, settings)
            for name in chosen:
                try:
                    rows += await table[name](arena, settings)
                except Exception:
                    traceback.print_exc()
                    broken.append(name)
    if "cli" in groups:
        try:
            rows += commands(settings)
        except Exception:
            traceback.print_exc()
            broken.append("cli")
    if broken:
        conditions["Not measured"] = ", ".join(broken)
    return [row for row in rows if row.samples]


def main() -> int:
    args = _parser().parse_args()
    settings = Settings(args.rounds, args.scale, tuple(args.contestants), args.cutoff)
    out = args.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    began, load = time.time(), os.getloadavg()[0]
    conditions = {"Machine": _machine(), "Python": platform.python_version()}
    rows = asyncio.run(measure(args.only, settings, out if args.profile else None, conditions))
    conditions["Load average"] = f"{load:.1f} before, {os.getloadavg()[0]:.1f} after"
    conditions["Rounds"] = f"{args.rounds}, in {time.time() - began:.0f} s"
    if args.scale != 1:
        conditions["Scale"] = f"{args.scale:g}; the targets are meant for 1"
    if args.profile:
        conditions["Profiler"] = "on, which slows Drawbar"
        for file in sorted(out.glob("*.prof")):
            if file.stat().st_mtime >= began:
                pstats.Stats(str(file)).strip_dirs().sort_stats("tottime").print_stats(25)

    print(report.text(rows, conditions))
    (out / "results.json").write_bytes(report.json(rows, conditions))
    (out / "results.md").write_text(report.markdown(rows, conditions), encoding="utf-8")
    if drawing := chart(rows):
        (out / "results.svg").write_text(drawing)
    else:
        (out / "results.svg").unlink(missing_ok=True)  # it would be of another run
    say(f"Written to {args.out}")
    return 2 if "Not measured" in conditions else any(row.is_met is False for row in rows)


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.controllers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    for flag, names in (("--only", GROUPS), ("--contestants", list(TITLES))):
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--rounds", type=int, choices=range(1, 100), default=Settings.rounds, metavar="N")
    add("--scale", type=_positive, default=1, help="multiplies sizes and waits; try 0.05")
    add(
        "--cutoff",
        type=_positive,
        default=Settings.cutoff,
        metavar="SECONDS",
        help="for the Job controller at its defaults (default: %(default)s)",
    )
    add("--profile", action="store_true", help="run the operator under cProfile; keeps NAME.prof")
    add("--out", type=Path, default=Path(".drawbar/bench"), help="default: %(default)s")
    return parser


def _positive(text: str) -> float:
    if not 0 < (value := float(text)) < 10_000:
        raise argparse.ArgumentTypeError(f"got {text}; write a number above 0 and below 10000")
    return value


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(130)
