"""A fixed, representative set of cases."""

import random

from benchmarks.cases import Case, parse_case

NAMES = """
matmul/f32/16x16,16x16
matmul/f32/256x256,256x256
matmul/f32/1024x1024,1024x1024
matmul/f32/2500x2500,2500x2500
matmul/f64/1024x1024,1024x1024
matmul/bf16/1024x1024,1024x1024
matmul/f16/768x768,768x768
matmul/c64/768x768,768x768
matmul/s8/1024x1024,1024x1024
matmul/f32/700x900t,900x500t
matmul/f32/12x200000,200000x10
linear/bf16/1x4096,4096x4096w
batched/f32/512x24x24,512x24x24
gram/f32/1024x768
dense_gelu/f32/128x768,768x3072w,3072w
dense_gelu/bf16/128x768,768x3072w,3072w
residual/f32/8192x64,64x64w,64w
mlp/f32/1x64,64x128w,128w,128x10w,10w
mlp/f32/4096x64,64x128w,128w,128x10w,10w
swiglu/bf16/16x1024,1024x2816w,1024x2816w,2816x1024w
attention/f32/1x12x512x64,1x12x512x64,1x12x512x64
add/f32/32x32,32
add/f32/2048x2048,2048x2048
add/f32/2048x2048,2048x2048t
multiply/bf16/2048x2048,2048x1
divide/f32/8x64x28x28,1x64x1x1
subtract/f32/300000x3,3
softmax/f32/1024x768
layer_norm/f32/1024x768,768,768
column_sums/f32/1024x768
"""


def suite(seed: int) -> list[Case]:
    """Any seed but 0 moves each size a little, to shapes that nobody has tuned to."""
    return [
        _nearby(parse_case(name), random.Random(f"{seed} {name}")) if seed else parse_case(name)
        for name in NAMES.split()
    ]


def _nearby(case: Case, rng: random.Random) -> Case:
    sizes = sorted({size for operand in case.operands for size in operand.shape})
    moved = {size: round(size * rng.uniform(0.7, 1.35)) for size in sizes}
    operands = (operand._replace(shape=tuple(map(moved.get, operand.shape))) for operand in case.operands)
    return case._replace(operands=tuple(operands))
