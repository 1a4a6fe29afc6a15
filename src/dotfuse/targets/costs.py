"""What things cost on a CPU: every number that planning weighs. Times are in cycles of one core.

The defaults were measured on AMD's Zen cores. Another CPU's table replaces only the numbers in which it differs.
"""

from typing import NamedTuple

_FREE_OPS = "argument bitcast-convert complex constant convert imag load position real total"
_DIVISIONS = "divide lookup remainder rsqrt sqrt"
_FUNCTIONS = (
    "acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exponential exponential-minus-one log log-plus-one "
    "log10 log2 logistic power sine sinh tan tanh"
)
_OP_CLASSES = {op: number for number, ops in enumerate((_FREE_OPS, _DIVISIONS, _FUNCTIONS)) for op in ops.split()}


class CoreCosts(NamedTuple):
    vector_ops: int = 2  # issued in a cycle
    loads: int = 2
    mac_latency: int = 4
    division: int = 6  # in vector adds
    function: int = 16  # likewise, for one such as exp
    narrowest_lane: int = 4  # bytes; narrower types are computed in this width
    widest_word: int = 8  # bytes; wider elements are not streamed or transposed in registers
    widest_shuffle: int = 16  # lanes
    near: int = 8  # elements this far apart are loaded as vectors and shuffled, which needs their stride in the code
    built_in: int = 600  # a kernel this quick has all its sizes in its code
    loop_start: int = 10


class MemoryCosts(NamedTuple):
    bytes_per_cycle: int = 24
    line: int = 64
    page: int = 4096
    cache_way: int = 4096  # addresses this many bytes apart fall in one set of the first-level cache
    streams: tuple[int, int] = (4, 16)  # the fewest and the most that the hardware follows at once
    restart: int = 100  # before it fetches ahead along a new row
    stream_ahead: int = 2048  # bytes, when asking for one long run
    row_ahead: int = 256  # and for each of many
    streamed_lines: int = 32  # the shortest row that is written past the caches
    far_l2s: int = 4  # an operand larger than so many second-level caches comes from far away
    l3_share: float = 0.25  # what one temporary can count on


class ThreadCosts(NamedTuple):
    hand_over: int = 10_000  # less work than this is not worth giving to other threads
    task: int = 150
    tasks_each: int = 8  # more tasks than threads let the others make up for a slow core
    long_task: int = 4  # a thread gets a further task for each so many that would be worth handing over
    many_each: int = 4  # so many pieces for each share out evenly enough as they are
    slow_core: float = 0.08  # the share of a task that others may wait for at the end
    imbalance: float = 1.15  # tolerated


class FusionCosts(NamedTuple):
    cheap: int = 2  # the loads and ops that are worth repeating to save a store
    cheap_scalar: int = 8
    triangle_side: int = 96  # a smaller symmetric product saves too little to pay for its mirror
    triangle_depth: int = 64


class SumCosts(NamedTuple):
    """These cut a sum by its shape alone, so a result does not change with the number of threads."""

    unrolled: int = 9  # a sum this short is written out
    run: int = 16384  # the terms in one part of a long sum along memory
    runs_needed: tuple[tuple[int, int], ...] = ((1024, 256), (16, 16), (0, 2))  # from so many results, before a cut
    growth: int = 4  # the cuts of a sum whose length varies keep their accuracy up to this many times that length
    column_run: int = 128  # and in one part of a sum across memory
    column_runs: int = 16  # a part of so many runs is cut again
    interleaved: int = 16  # the parts that lie side by side where a result is narrower than a vector
    interleaved_run: int = 4  # the fewest terms in each
    product_run: int = 2048  # the fewest terms in one part of a product
    product_parts: int = 48  # beyond this many, parts grow longer first
    product_growth: int = 8  # by up to this factor
    product_results: int = 8192  # more results than this keep the threads busy with no cut
    longest_run: int = 1 << 16  # a sum twice as long is cut, or rounding would swallow its later terms


class LoopCosts(NamedTuple):
    unroll: int = 4  # vectors in a step, while its ops fit the registers
    ops_per_register: float = 1.25
    long_body: int = 200  # ops, past which a step is one vector
    light_body: int = 4  # a sum of fewer ops takes twice the vectors across memory
    registers_per_total: int = 16  # if it has this many for each of its totals
    most_lanes: int = 128
    gather_lanes: int = 8  # enough that the waits for their elements overlap
    repeated_work: float = 1.1  # tolerated where the last step overlaps the one before
    granule: int = 4  # steps, of which a task takes a multiple
    shaping_share: float = 0.25  # of a hand-over; more work than this repays code for its own sizes
    collapsed_vectors: int = 9  # the most in a step that covers several axes
    stage_side: int = 64  # an operand is transposed in square blocks, whose side is a multiple of this
    stage_padding: int = 16  # so that their rows fall in different cache sets
    stage_l2_share: float = 0.25  # long runs along both axes matter more than the first-level cache does


class TileCosts(NamedTuple):
    panel_load: float = 1.5  # for a vector; it comes from further away than the rows do
    row_toll: float = 0.1  # for each row and each vector at a step, beyond the bound
    vector_toll: float = 0.25
    second_height: float = 1.02  # the price of the code for a shorter tile
    short_panel: float = 0.01  # likewise
    odd_width: float = 0.015  # it shares out badly
    start: int = 30  # of a product in a batch
    row_start: int = 2
    result_vector: float = 1.5
    two_prefetches: int = 16  # the multiplies in a step that has room for them
    epilogue_ops: int = 4  # an epilogue of no more is written out for each row
    epilogue_vectors: int = 4  # at a time in a longer one
    long_epilogue: int = 100  # ops, past which more vectors would only spill


class PackingCosts(NamedTuple):
    copy: float = 0.12  # for an element that is copied along memory
    transpose: float = 0.3  # in registers
    single: float = 1.5  # on its own
    far_factor: int = 3  # from beyond the second-level cache
    shuffled: int = 3  # columns no further apart are packed by shuffling, not by transposing mostly empty squares
    compression: float = 1.5  # a factor made from so much less memory is not packed ahead
    narrow_rows: int = 64  # fewer rows than this widen any narrow weight as they read it; bf16 costs more rows only 2%
    narrowed_elements: int = 1 << 15  # a smaller weight gains nothing from being packed in fewer bits
    in_place_tiles: int = 16  # more tiles than this repay packing even a dense panel
    near_stride: int = 256  # bytes between a row's steps that the hardware still follows
    far_stride: int = 1024  # beyond this, each step is on another page; its multiples crowd the cache's sets
    crowding: int = 16  # such a line counts for this many
    cached_lines: tuple[int, int] = (512, 128)  # that rows may touch unpacked, beside a narrow and a wide result
    narrow_result: int = 16  # vectors
    run: int = 512  # bytes to copy from each row of a far operand, so that the hardware fetches ahead
    run_rows: int = 420  # more rows than this hide the wait anyway


class BlockCosts(NamedTuple):
    l2_share: float = 9 / 16  # for the panels of a block
    whole_sum_share: float = 2 / 3  # of that, where the sum is not cut
    depth_granule: int = 64
    prefetched_rows: int = 210  # with fewer, the next block of weights must fit too
    far_row_uses: int = 12  # vectors of columns in a block, to repay waiting for rows from main memory
    longest_stream: int = 16384  # columns of a large operand that one task reads in place
    waiting_sums: int = 1 << 19  # the most that a task keeps between blocks of depth
    panel_bytes_per_cycle: int = 32
    row_bytes_per_cycle: int = 64
    short_write: int = 8  # for each row of a task


class UntiledCosts(NamedTuple):
    """Products that run as plain loops."""

    vector: float = 1.2  # for a step along the sum
    conversion: float = 0.6
    lane_sum: int = 12  # to add up the lanes of a vector
    narrow: int = 8  # with no more columns than this, and a short sum, a product is elementwise work
    long_row: int = 4096  # a factor with more columns would leave the first-level cache for each row
    gathered_uses: int = 16  # a factor whose lanes lie apart is copied if it is read this many times


class ChainCosts(NamedTuple):
    l1_share: float = 2 / 3  # for what a block passes on
    l2_share: float = 1 / 4  # likewise, between products
    panel_l2_share: float = 5 / 8
    growth: int = 4  # one more member may multiply a large working set by this
    panel_ratio: int = 4  # intermediates must outweigh panels from the shared cache by this
    balance: float = 0.85  # the least share of the threads' time that is used
    hand_overs: int = 10  # beside so much work, one more wait for the other threads costs nothing
    tiles: tuple[int, int] = (4, 8)  # of rows in a block, to repay panels from the second-level cache and from beyond
    run: int = 1024  # elements along memory in a block of a loop's innermost axis
    least_block: int = 1000  # cycles, to repay the calls of its members
    short_step: int = 16  # an axis whose step covers fewer elements counts as innermost
    granules: tuple[int, int] = (16, 64)  # of such an axis, and of one whose step is one element
    slack: int = 4  # a block of so many granules is rounded to them, and one so many times too short is refused


class SpecialCosts(NamedTuple):
    """Scans, sorts and sparse products."""

    scan_element: int = 2
    scan_vector: int = 4
    scan_rows: int = 4  # enough to hide the latency of an addition
    key_comparison: int = 2
    comparator: int = 12
    sort_row: int = 50
    sparse_vector: int = 2  # to add one vector of a panel from the second-level cache
    sparse_vectors: tuple[int, int] = (4, 8)  # fewer in a panel cost no less; and the most
    sparse_columns: int = 64  # a wider panel is halved if it is deep, or leaves threads idle
    sparse_row: int = 20  # to start and finish one, whose length the CPU cannot foresee
    sparse_element: float = 0.8  # to compress, pack or write one
    sparse_nonzero: int = 4  # in elements
    sparse_call: int = 100_000  # to look at the data and run from Python


class Costs(NamedTuple):
    core: CoreCosts = CoreCosts()
    memory: MemoryCosts = MemoryCosts()
    threads: ThreadCosts = ThreadCosts()
    fusion: FusionCosts = FusionCosts()
    sums: SumCosts = SumCosts()
    loops: LoopCosts = LoopCosts()
    tiles: TileCosts = TileCosts()
    packing: PackingCosts = PackingCosts()
    blocks: BlockCosts = BlockCosts()
    untiled: UntiledCosts = UntiledCosts()
    chains: ChainCosts = ChainCosts()
    special: SpecialCosts = SpecialCosts()

    def op(self, name: str) -> int:
        """In vector adds."""
        return (0, self.core.division, self.core.function, 1)[_OP_CLASSES.get(name, -1)]


ZEN = Costs()
