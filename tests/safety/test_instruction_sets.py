"""Under a DOTFUSE_MAX_ISA cap, the assembly has no instruction that such a CPU lacks."""

import platform
import re

import pytest
from kernel_samples import KINDS, TYPES, Sample
from machines import compiled

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import BF16, F16, F32, F64, S32, U8
from dotfuse.program.steps import leaves
from dotfuse.runtime.loading.loader import assembly
from dotfuse.targets.host import available_targets

pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="x86 mnemonics")

TARGETS = [target.name for target in available_targets()]
VNNI = r"vpdp(?:bus|wss)ds?\b"
# Each extension's instructions, matched against one line of AT&T assembly.
EXTENSIONS = {
    "sse3 to sse4": r"^(?:addsubp|hadd|hsub|lddqu|mov(?:dd|shd|sld)up|pshufb|ph(?:add|sub|minpos)|pmaddubsw|pmulhrsw"
    r"|psign|pabs|palignr|p?blend|dpp[sd]|round[ps]|insertps|extractps|p(?:insr|extr)[bdq]|pmov[sz]x|pmul(?:ld|dq)"
    r"|p(?:min|max)(?:s[bd]|u[wd])|ptest|pcmp(?:eq|gt)q|packusdw|movntdqa|mpsadbw|popcnt|crc32)",
    "avx2": r"^(?:v|(?:andn|bextr|blsi|blsr|blsmsk|bzhi|mulx|pdep|pext|rorx|sarx|shlx|shrx|lzcnt|movbe)[wlq]?\s)",
    "avx512": r"%zmm|%k[0-7]|%[xy]mm(?:1[6-9]|[23]\d)|\{1to|^v(?:pternlog|perm[it]2|perm[bw]\b|align|p?compress"
    r"|p?expand|scalef|getexp|getmant|rndscale|range|reduce|fixupimm|rcp14|rsqrt14|pmullq|psraq|psravq|pabsq"
    r"|ps(?:ll|rl|ra)vw|p(?:min|max)[su]q|pro[lr]|plzcnt|pconflict|movdq[au]\d|p(?:andn?|x?or)[dq]"
    r"|pmov(?:s|us)?[qdw][bwd]\b|cvt\w*(?:qq|udq|usi)|(?:insert|extract|broadcast|shuf)[fi](?:32|64)x)"
    r"|^vpbroadcast\w\s+%[er]",
    "avx_vnni": rf"^\{{vex\}}\s*{VNNI}",
    "avx512_vnni": rf"^{VNNI}",
    "avx512_bf16": r"^v(?:dpbf16ps|cvtne2?ps2bf16)",
    "others": r"%tmm|%r(?:1[6-9]|[23]\d)|^v?gf2p8|^v(?:popcnt|psh[lr]d|perm(?:[it]2)?b\b|pmultishift|pmadd52"
    r"|p(?:compress|expand)[bw]|pdp(?:bss|bsu|buu|wsu|wus|wuu)|(?:add|sub|mul|div|fmadd\d+)[ps]h\b|cvtne[eo])"
    r"|^\{vex\}\s*vcvtne|^(?:vp2intersect|extrq|insertq|adcx|adox)",
}
_AVX2 = {"sse3 to sse4", "avx2"}
ALLOWED = {
    "baseline": set(),
    "avx2": _AVX2,
    "avx2_vnni": _AVX2 | {"avx_vnni"},
    "avx512": _AVX2 | {"avx512"},
    "avx512_vnni": _AVX2 | {"avx512", "avx512_vnni"},
    "avx512_bf16": _AVX2 | {"avx512", "avx512_vnni", "avx512_bf16"},
}


def maths():
    x = ops.parameter(dtype=F32, shape=(100,))
    values = [ops.elementwise(name, x) for name in ("exponential", "log", "tanh", "floor", "rsqrt", "sine")]
    values += [build.cast(x, dtype) for dtype in (BF16, F16, F64, U8)]
    values += [ops.elementwise(name, build.cast(x, S32)) for name in ("popcnt", "count-leading-zeros")]
    return Graph([x], values)


def programs(turn):
    yield compiled(maths(), []).routine
    kinds = [("product_packed", dtype) for dtype in (F32, BF16, U8)]
    kinds += [(kind, TYPES[(number + turn) % len(TYPES)]) for number, kind in enumerate(KINDS)][turn % 3 :: 3]
    for kind, dtype in kinds:
        sample = Sample(kind, dtype, turn)
        with sample.machine():
            yield compiled(sample.graph, sample.arrays).routine


@pytest.mark.parametrize("cap", TARGETS)
def test_code_uses_the_capped_instruction_set_and_no_more(cap, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", cap)
    lines = set()
    for routine in programs(TARGETS.index(cap)):
        for spec in {launch.spec for launch in leaves(routine.program.steps, short_blocks=True)}:
            listing = assembly(spec, routine.target)
            lines.update(line.strip() for line in re.findall(r"^\t[a-z{][^#\n]*", listing, re.MULTILINE))
    used = {name: next(filter(re.compile(pattern).search, lines), None) for name, pattern in EXTENSIONS.items()}
    assert {name: line for name, line in used.items() if line and name not in ALLOWED[cap]} == {}
    assert all(used[name] for name in ALLOWED[cap] - {"sse3 to sse4"})
