"""Fuzzes the arguments of `dotfuse bench`: python fuzz/benchdnn_arguments.py -max_total_time=1200"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["dotfuse.cli.bench", "dotfuse.primitives"]):
    from primitive_fuzzing import check_command, some_command


def try_input(data: bytes) -> None:
    """Most cases stop short of compiling, which is far slower than all the rest."""
    provider = atheris.FuzzedDataProvider(data)
    run = provider.ConsumeIntInRange(0, 15) == 1
    text = some_command(lambda count: provider.ConsumeIntInRange(0, count - 1))
    at = provider.ConsumeIntInRange(0, len(text))
    check_command(text[:at] + provider.ConsumeUnicode(provider.ConsumeIntInRange(0, 12)) + text[at:], run=run)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=60", "-len_control=0", "-max_len=64", *sys.argv[1:]], try_input)
    atheris.Fuzz()
