"""The `dotfuse` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Any

import click

from dotfuse import __version__
from dotfuse.errors import DotfuseError

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


class _Failure(click.ClickException):
    exit_code = 2  # 1 means that a check found a difference


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (DotfuseError, OSError, MemoryError) as error:
            from dotfuse.reports.text import printable

            raise _Failure("\n".join(map(printable, (str(error) or "out of memory").split("\n")))) from None


class _WithInputs(click.Command):
    """Lets one `--input` take several files, as a shell's wildcard gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            continues = spelled[-2:-1] == ["--input"] and word.endswith((".npy", ".npz")) and not word.startswith("-")
            spelled += ["--input", word] if continues else [word]
        return super().parse_args(ctx, spelled)


# These four are the arguments of a `LoadedProgram`.
_file = click.argument("file", type=_EXISTING_FILE)
_inputs = click.option(
    "--input", "inputs", type=_EXISTING_FILE, multiple=True, help="A .npy file for each parameter, or one .npz for all."
)
_seed = click.option("--seed", type=click.IntRange(0), default=0, help="For the random inputs used without --input.")
_precision = click.option(
    "--excess-precision/--no-excess-precision",
    default=None,
    help="Whether narrow floats may stay in f32 between ops. The default follows XLA_FLAGS, or else allows it.",
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dotfuse")
def main() -> None:
    """A CPU tensor compiler."""


@main.command(cls=_WithInputs)
@_file
@_inputs
@click.option("--output", type=_NEW_FILE, help="Save the results in a .npz file, as arr_0, arr_1 and so on.")
@click.option("--check", is_flag=True, help="Compare with the interpreter, and exit with 1 on a difference.")
@click.option("--tolerance", type=click.FloatRange(0), help="For --check. The default suits the narrowest float.")
@_seed
@_precision
def run(output: Path | None, check: bool, tolerance: float | None, **source: Any) -> None:
    """Compile and run a file of HLO text."""
    from dotfuse.cli.check import compare, default_tolerance
    from dotfuse.cli.files import LoadedProgram, save
    from dotfuse.ir.interpreter import evaluate

    program = LoadedProgram(**source)
    arrays = program.inputs()
    results = program.run(arrays)
    if output:
        save(output, results)
    for number, result in enumerate(results):
        click.echo(program.described(number, result, with_values=not output))
    if check:
        graph = program.module.graph
        tolerance = default_tolerance(graph) if tolerance is None else tolerance
        differences = compare(results, evaluate(graph, arrays), tolerance)
        click.echo("\n".join(differences) or f"check passed: the interpreter agrees within {tolerance:g}")
        sys.exit(1 if differences else 0)


@main.command(cls=_WithInputs)
@_file
@click.option("--profile", is_flag=True, help="Time each kernel, and compare it with this CPU's measured limits.")
@click.option("--html", type=_NEW_FILE, help="Write a page with the graph and, with --profile, a roofline plot.")
@click.option("--hlo", is_flag=True, help="Print the optimised HLO instead.")
@click.option("--llvm", is_flag=True, help="Print the kernels' LLVM IR instead.")
@click.option("--asm", is_flag=True, help="Print the kernels' assembly instead.")
@_inputs
@_seed
@_precision
def explain(profile: bool, html: Path | None, hlo: bool, llvm: bool, asm: bool, **source: Any) -> None:
    """Show the kernels, and what was fused and why."""
    from dotfuse.cli.files import LoadedProgram

    program = LoadedProgram(**source)
    executable = program.executable
    measured = profile and executable.profile(*program.inputs())
    asked = [(hlo, executable.hlo), (llvm, executable.llvm_ir), (asm, executable.assembly)]
    listings = [listing() for wanted, listing in asked if wanted]
    if profile or not listings:
        listings.append(executable.explain(measured))
    if html:
        html.write_text(executable.html(measured), encoding="utf-8")
    click.echo("\n".join(listings))


class _Raw(click.Command):
    """Leaves every argument, `--` and `--help` too, to the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["arguments"] = args
        return []


@main.command(cls=_Raw)
def bench(arguments: list[str]) -> None:
    """Check or time primitives, with benchdnn's arguments."""
    from dotfuse.cli.bench.main import main as run_bench

    sys.exit(run_bench(arguments))


@main.command()
def info() -> None:
    """Show the CPU, the target, the threads and the kernel cache."""
    from dotfuse.cli.system import facts

    for label, value in facts().items():
        click.echo(f"{label:12} {value}")


@main.command("clear-cache")
def clear_cache() -> None:
    """Delete the compiled kernels that are kept on disk."""
    from dotfuse.reports.outline import counted
    from dotfuse.runtime.loading import disk_cache

    click.echo(f"removed {counted(disk_cache.clear_cache(), 'kernel')} from {disk_cache.cache_folder()}")
