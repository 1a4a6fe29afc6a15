"""The kernel that runs one block of a chain."""

from dotfuse.codegen.entry import KERNEL_SYMBOL
from dotfuse.codegen.llvm.builder import Module
from dotfuse.runtime.abi.records import WORD, ChainRecord, Link
from dotfuse.runtime.native.words import Record, Words, call, function


def write_chain(module: Module) -> None:
    """Its scratch holds the block's coordinates, a link's addresses, the block itself, and a link's own scratch."""
    b, origins, parameters, task, scratch = function(module, KERNEL_SYMBOL, 4, inner=False)
    chain = Record(ChainRecord, parameters)
    rank, grid = chain.rank, Words(chain.after())
    coordinates, addresses = Words(scratch), Words(scratch + (rank + 1) * WORD)

    rest = b.variable(task)
    with b.loop(0, rank) as dim:
        size = grid[dim]
        coordinates[dim] = rest.get() % size
        rest.set(rest.get() // size)
    # As one more coordinate, the block's address needs no case of its own.
    coordinates[rank] = scratch + chain.block_offset

    is_short = chain.last_links.ne(0) & (rank.eq(0) | coordinates[0].eq(grid[0] - 1))
    cursor = b.variable(b.select(is_short, chain.follow("last_links_at"), chain.after(rank)))
    origin = b.variable(origins + b.select(is_short, chain.last_addresses * WORD, 0))
    with b.loop(0, b.select(is_short, chain.last_links, chain.links)):
        link = Record(Link, cursor.get())
        count = link.addresses
        with b.loop(0, count) as number:
            address, steps = b.variable(Words(origin.get())[number]), Words(link.after(number * (rank + 1)))
            with b.loop(0, rank + 1) as dim:
                address.set(address.get() + coordinates[dim] * steps[dim])
            addresses[number] = address.get()
        with b.loop(0, link.tasks) as inner:
            call(
                b, link.kernel, addresses.address, link.after(count * (rank + 1)), inner, scratch + chain.scratch_offset
            )
        origin.set(origin.get() + count * WORD)
        cursor.set(link.follow("next_at"))
    b.give()
