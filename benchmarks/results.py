"""Each case's timings, set against the fastest peer and against the CPU's limits."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from benchmarks.cases import Case
from benchmarks.engines import INTERFACES, PEERS
from benchmarks.session import Timing

# The type whose instructions do a product's arithmetic, where it has none of its own.
_COMPUTED_AS = {"c64": "f32", "c128": "f64", "s64": "f64", "s8": "s16", "u8": "s16"}  # with no peak of their own


@dataclass
class Result:
    case: Case
    timings: dict[str, Timing]

    def seconds(self, engine: str) -> float | None:
        return self.timings.get(engine, Timing()).seconds

    def fastest(self, engines: Iterable[str] = PEERS) -> str | None:
        return min(filter(self.seconds, engines), key=self.seconds, default=None)

    def speedup(self, interface: str, peers: Iterable[str] = PEERS) -> float | None:
        """The time of the fastest of these peers, divided by ours."""
        ours, peer = self.seconds(interface), self.fastest(peers)
        return self.seconds(peer) / ours if ours and peer else None

    def limit(self, machine: dict) -> tuple[float, str]:
        """The seconds that the arithmetic or the traffic would take alone, whichever is longer, and which that is."""
        types = self.case.type, _COMPUTED_AS.get(self.case.type), "f32"
        speed = next(machine["flops"][name] for name in types if name in machine["flops"])
        holders = [level for level, size in machine["capacities"].items() if self.case.bytes <= size]
        level = holders[0] if holders and self.case.state != "cold" else "DRAM"
        return max((self.case.flops / speed, "arithmetic"), (self.case.bytes / machine["bandwidths"][level], level))

    def share(self, interface: str, machine: dict) -> float | None:
        """It can pass 1, as where part of the operands stays in a nearer cache."""
        ours = self.seconds(interface)
        return ours and self.limit(machine)[0] / ours

    def record(self, machine: dict) -> dict:
        seconds, bound = self.limit(machine)
        ours = [name for name in INTERFACES if self.seconds(name)]
        return {
            "case": str(self.case),
            "flops": self.case.flops,
            "bytes": self.case.bytes,
            "limit": {"seconds": seconds, "bound": bound},
            "fastest_peer": self.fastest(),
            "speedup": {name: self.speedup(name) for name in ours},
            "share_of_limit": {name: self.share(name, machine) for name in ours},
            "timings": {name: asdict(timing) for name, timing in self.timings.items()},
        }


def best_limits(first: dict, second: dict) -> dict:
    """Noise only lowers a limit, so take the higher of two readings."""
    kinds = "flops", "bandwidths"
    return first | {kind: {name: max(first[kind][name], second[kind][name]) for name in first[kind]} for kind in kinds}
