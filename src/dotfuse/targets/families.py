"""Each CPU family as data. Nothing outside this folder asks for an instruction set by name."""

from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import NamedTuple

from dotfuse.ir.types import BF16, F32, S8, S16, S32, U8, DType
from dotfuse.targets.costs import ZEN, Costs


class Mac(NamedTuple):
    """An instruction that adds `depth` neighbouring products to each lane of a sum."""

    lhs: DType
    rhs: DType
    total: DType
    depth: int
    intrinsic: str
    element: str  # the LLVM element type of its two factors
    accumulates: bool = True  # False where it gives the products alone, to be added


class Ability(Flag):
    """Instructions that generated code has another way to do without."""

    NONE = 0
    ROUNDING = auto()  # to whole numbers
    F16_CONVERSION = auto()
    MASKED_WORD_LOADS = auto()
    STREAMING_STORES = auto()
    TABLE_MATHS = auto()  # tables in registers, scaling by powers of two, ranges and compression


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str  # LLVM's name for the oldest CPU of the family
    features: frozenset[str]
    vector_bytes: int
    registers: int
    has_fma: bool = False
    has_masks: bool = False  # masked loads and stores cost no more than plain ones
    macs: tuple[Mac, ...] = ()
    abilities: Ability = Ability.NONE
    costs: Costs = ZEN

    def lanes(self, dtype: DType) -> int:
        return max(self.vector_bytes // dtype.itemsize, 1)

    def mac(self, lhs: DType, rhs: DType, total: DType) -> Mac | None:
        """The instruction for these factors, in either order."""
        return next((m for m in self.macs if m.total == total and {m.lhs, m.rhs} == {lhs, rhs}), None)


def _extended(base: Target, name: str, feature: str, *macs: Mac) -> Target:
    return replace(base, name=name, features=base.features | {feature}, macs=(*macs, *base.macs))


def _word_pairs(intrinsic: str) -> tuple[Mac]:
    return (Mac(S16, S16, S32, 2, intrinsic, "i16", accumulates=False),)


def _vnni(bits: int) -> tuple[Mac, Mac]:
    prefix = "llvm.x86.avx512"
    return Mac(U8, S8, S32, 4, f"{prefix}.vpdpbusd.{bits}", "i8"), Mac(
        S16, S16, S32, 2, f"{prefix}.vpdpwssd.{bits}", "i16"
    )


_V3 = frozenset({"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"})
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

_AVX = Ability.ROUNDING | Ability.F16_CONVERSION | Ability.MASKED_WORD_LOADS | Ability.STREAMING_STORES

BASELINE = Target("baseline", "x86_64", "x86-64", frozenset(), 16, 16)
BASELINE = replace(BASELINE, macs=_word_pairs("llvm.x86.sse2.pmadd.wd"), abilities=Ability.STREAMING_STORES)
AVX2 = Target("avx2", "x86_64", "x86-64-v3", _V3, 32, 16, True, False, _word_pairs("llvm.x86.avx2.pmadd.wd"), _AVX)
AVX2_VNNI = _extended(AVX2, "avx2_vnni", "avxvnni", *_vnni(256))
AVX512 = Target(
    "avx512",
    "x86_64",
    "x86-64-v4",
    _V4,
    64,
    32,
    True,
    True,
    _word_pairs("llvm.x86.avx512.pmaddw.d.512"),
    _AVX | Ability.TABLE_MATHS,
)
AVX512_VNNI = _extended(AVX512, "avx512_vnni", "avx512vnni", *_vnni(512))
AVX512_BF16 = _extended(
    AVX512_VNNI, "avx512_bf16", "avx512bf16", Mac(BF16, BF16, F32, 2, "llvm.x86.avx512bf16.dpbf16ps.512", "bfloat")
)

NEON = Target(
    "neon", "aarch64", "generic", frozenset(), 16, 32, True, abilities=Ability.ROUNDING | Ability.F16_CONVERSION
)
NEON_DOT = _extended(
    NEON,
    "neon_dot",
    "dotprod",
    Mac(S8, S8, S32, 4, "llvm.aarch64.neon.sdot.v4i32.v16i8", "i8"),
    Mac(U8, U8, S32, 4, "llvm.aarch64.neon.udot.v4i32.v16i8", "i8"),
)
NEON_BF16 = _extended(
    NEON_DOT, "neon_bf16", "bf16", Mac(BF16, BF16, F32, 2, "llvm.aarch64.neon.bfdot.v4f32.v8bf16", "bfloat")
)

# For each architecture, from least to most able.
FAMILIES = {
    "x86_64": (BASELINE, AVX2, AVX2_VNNI, AVX512, AVX512_VNNI, AVX512_BF16),
    "aarch64": (replace(NEON, name="baseline"), NEON, NEON_DOT, NEON_BF16),
}
