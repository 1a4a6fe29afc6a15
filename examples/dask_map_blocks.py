"""Run a jitted layer over the blocks of a Dask array, on a cluster of local processes."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import dotfuse


def main():
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.standard_normal(shape, np.float32) / 8 for shape in [(4096, 128), (128, 256), (256,)])
    w, b = dotfuse.constant(weights), dotfuse.constant(bias)

    # It travels as a function and its constants, and each worker compiles it for its own CPU.
    @dotfuse.jit
    def layer(block):
        return np.maximum(block @ w + b, 0)

    # Each worker runs one task at a time, on its share of the cores.
    cores = dotfuse.get_num_threads()
    workers = min(cores, 2)
    share = {"DOTFUSE_NUM_THREADS": str(cores // workers)}
    network = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, env=share, **network) as cluster,
        Client(cluster) as client,
    ):
        blocks = da.from_array(x, chunks=(512, -1))
        result = blocks.map_blocks(layer, chunks=(512, 256), meta=np.empty((0, 0), np.float32)).compute()
        threads = list(client.run(dotfuse.get_num_threads).values())

    assert sum(threads) <= cores
    np.testing.assert_allclose(result, np.maximum(x.astype(np.float64) @ weights + bias, 0), atol=1e-5)
    print(f"{blocks.npartitions} blocks on {workers} workers with {threads} threads: the result matches NumPy")


if __name__ == "__main__":
    main()
