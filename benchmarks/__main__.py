"""The command line."""

import json
import re
import signal
import sys
from pathlib import Path

import click

from benchmarks import cases, jobs, report
from benchmarks.claims import CLAIMS
from benchmarks.engines import INTERFACES, PEERS
from benchmarks.report import console
from benchmarks.results import Result, best_limits
from benchmarks.session import Session
from benchmarks.suite import suite as suite_cases
from benchmarks.sweep import SHORTEST, benchdnn_cases
from benchmarks.sweep import sweep as sweep_cases
from benchmarks.workers import JobError
from benchmarks.workloads import WORKLOADS
from dotfuse import DotfuseError


def _names_from(table):
    def names(text):
        chosen = [name for name in text.split(",") if name]
        if unknown := set(chosen) - set(table):
            raise ValueError(f"{', '.join(sorted(unknown))} is not among: {', '.join(table)}")
        return chosen

    return names


def _engines_option(flag, table, default):
    installed = [name for name in table if table[name].installed]
    return click.option(flag, type=_names_from(installed), default=default or ",".join(installed), metavar="A,B,...")


def pattern(text):
    try:
        return re.compile(text)
    except re.error as problem:
        raise ValueError(problem) from None


def _options(*options):
    def decorate(function):
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


_common = _options(
    click.option("--only", type=pattern, default="", help="Run the names that this regular expression finds."),
    click.option("--seed", type=click.IntRange(0), default=0),
    click.option("--seconds", default=0.3, help="How long to time each engine on each case."),
    click.option("--timeout", default=180.0, help="Give up on an engine that takes longer over one step."),
    click.option("--output", type=click.Path(file_okay=False, path_type=Path), default="build/benchmarks"),
)


def _comparison(interfaces):
    return _options(
        _common,
        _engines_option("--peers", PEERS, None),
        _engines_option("--interfaces", INTERFACES, interfaces),
        click.option("--rotate", is_flag=True, help="Run the first interface on each case, and the others in turn."),
        click.option("--explain", is_flag=True, help="Print each case's kernels and their profile, through jit."),
        click.option("--top", default=15, help="How many of the widest gaps to list for each interface."),
        click.option("--list", "list_only", is_flag=True, help="Print the cases' names, and run nothing."),
    )


@click.group(context_settings={"show_default": True})
def main():
    """Time dotfuse beside the peers that are installed, and beside this CPU's limits."""
    # Leave by an exception, so that the suspended workers are killed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


@main.command()
@_comparison("jit")
def suite(**options):
    """A fixed, representative set. Any seed but 0 moves its sizes a little."""
    _compare("suite", suite_cases(options["seed"]), **options)


@main.command()
@click.argument("shapes", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-n", "--count", default=200, help="How many random cases.")
@click.option("--longest", type=click.FloatRange(SHORTEST), default=1.0, help="The longest case, in rough seconds.")
@click.option("--shape-types", type=_names_from(sorted(set(WORKLOADS["batched"].types))), default="f32", metavar="A,B")
@_comparison(None)
def sweep(shapes, count, longest, shape_types, **options):
    """Seeded random cases, and the matmul problems of any benchdnn SHAPES files."""
    try:
        listed = benchdnn_cases(shapes, shape_types, longest)
    except DotfuseError as problem:
        raise click.ClickException(str(problem)) from None
    _compare("sweep", sweep_cases(options["seed"], count, longest) + listed, **options)


@main.command(help="Run cases by name.\n\n" + cases.__doc__.replace("\n\n  w", "\n\n\b\n  w"))
@click.argument("names", nargs=-1, required=True, type=cases.parse_case)
@_comparison("jit")
def case(names, **options):
    _compare("case", names, **options)


def _compare(name, chosen, *, only, seed, seconds, timeout, output, peers, interfaces, rotate, explain, top, list_only):
    chosen = [case for case in chosen if only.search(str(case))]
    if not chosen:
        raise click.UsageError("no case was chosen")
    if list_only:
        console.print(*map(str, chosen), sep="\n")
        return
    results = []
    with Session(seed, seconds, timeout) as session:
        machine = session.assistant.run(jobs.describe_machine)
        report.print_machine(machine)
        console.print(report.HEADING, style="bold")
        try:
            for number, case in enumerate(report.with_progress(chosen)):
                ours = (
                    interfaces[:1] + interfaces[1:][number % max(len(interfaces) - 1, 1) :][:1]
                    if rotate
                    else interfaces
                )
                timings = session.race([(engine, case) for engine in peers + ours])
                results.append(Result(case, dict(zip(peers + ours, timings, strict=True))))
                report.print_result(results[-1], machine)
                if explain:
                    console.print(session.assistant.run(jobs.explain, case, seed))
        except KeyboardInterrupt:
            console.print(f"Stopped after {len(results)} of {len(chosen)} cases.")
        except JobError as problem:
            console.print(f"Stopped at {case}: {problem}", style="red")
        session.assistant.close()  # it may be in the middle of a job
        machine = best_limits(machine, session.assistant.run(jobs.describe_machine))

    if len(results) > 1:
        report.print_summary(results, machine, top)
        report.print_machine(machine)
        console.print("To look into one: python -m benchmarks case NAME --explain")
    path = _save(output, name, {"seed": seed, "machine": machine, "cases": [r.record(machine) for r in results]})
    if any(result.fastest(interfaces) for result in results):
        from benchmarks.chart import draw

        draw(results, machine, path.with_suffix(".png"))
        console.print(f"Drew {path.with_suffix('.png')}")
    failures = sum(bool(t.problem) for r in results for engine, t in r.timings.items() if engine in INTERFACES)
    if failures or len(results) < len(chosen):
        raise click.ClickException(
            f"dotfuse failed {failures} times, and {len(chosen) - len(results)} cases were not run"
        )


@main.command(epilog=f"The names: {', '.join(CLAIMS)}.")
@_common
def claims(only, seed, seconds, timeout, output):
    """The figures that the documentation quotes. A ratio above 1 is in dotfuse's favour."""
    records, failed = [], []
    with Session(seed, seconds, timeout) as session:
        machine = session.assistant.run(jobs.describe_machine)
        report.print_machine(machine)
        for name in report.with_progress(list(filter(only.search, CLAIMS))):
            try:
                for figure in CLAIMS[name](session):
                    console.print(f"{name:17}{figure}")
                    records.append({"claim": name, **figure._asdict()})
            except JobError as problem:
                console.print(f"{name:17}failed: {problem}", style="red")
                failed.append(name)
    _save(output, "claims", {"seed": seed, "machine": machine, "figures": records})
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")


def _save(folder: Path, name: str, content: dict) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.json"
    path.write_text(json.dumps(content, indent=1))
    console.print(f"Wrote {path}")
    return path


if __name__ == "__main__":
    main()
