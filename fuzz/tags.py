"""Fuzzes format tags and memory descriptors: python fuzz/tags.py -max_total_time=1200"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["dotfuse.primitives"]):
    from primitive_fuzzing import check_tag, some_tag


def try_input(data: bytes) -> None:
    provider = atheris.FuzzedDataProvider(data)

    def pick(count: int) -> int:
        return provider.ConsumeIntInRange(0, count - 1)

    check_tag(some_tag(pick) if pick(2) else provider.ConsumeUnicode(pick(40)), pick)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=20", "-len_control=0", "-max_len=96", *sys.argv[1:]], try_input)
    atheris.Fuzz()
