"""Fuzzes the HLO parser, printer and interpreter: python fuzz/hlo_text.py -max_total_time=1200"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

with atheris.instrument_imports(include=["dotfuse"]):
    from hlo_mutation import check, mutated


def try_input(data: bytes) -> None:
    """The first bytes steer changes to a valid module. Any that are left over may be spliced into it."""
    provider = atheris.FuzzedDataProvider(data)
    text = mutated(lambda count: provider.ConsumeIntInRange(0, count - 1))
    if provider.ConsumeBool():
        at = provider.ConsumeIntInRange(0, len(text))
        text = text[:at] + provider.ConsumeUnicode(provider.remaining_bytes()) + text[at:]
    check(text)


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-timeout=20", "-len_control=0", "-max_len=128", *sys.argv[1:]], try_input)
    atheris.Fuzz()
