import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from processes import run_python
from runtime_samples import COUNT_UP, calling, ones, scaling

import dotfuse
from dotfuse.runtime.loading import loader

BUSY = """
        dotfuse.set_num_threads(4)
        a, started = np.ones((256, 256), np.float32), threading.Barrier(3)

        def multiply():
            dotfuse.matmul(a, a)
            started.wait()
            while True:
                dotfuse.matmul(a, a)

        def compile_more():
            dotfuse.add(np.ones(1), 1)
            started.wait()
            for size in range(2, 10**6):
                dotfuse.add(np.ones(size), 1)

        for work in (multiply, compile_more):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
"""


def together(work, count=8):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as executor:
        return list(executor.map(lambda number: (barrier.wait(), work(number))[1], range(count)))


@pytest.mark.parametrize("size", [64, 256])
def test_eight_threads_make_the_first_call_together(size, set_threads):
    set_threads(8)
    product = dotfuse.jit(lambda a, b: (a @ b) @ b)
    loader.forget_kernels()

    def work(number):
        return all((product(ones(size, size) * number, ones(size, size)) == size**2 * number).all() for _ in range(20))

    assert all(together(work))


def test_compiles_and_evictions_on_many_threads(monkeypatch):
    monkeypatch.setattr(loader, "MOST_KERNELS", 2)

    def work(number):
        sizes = [1 + (number + turn) % 6 for turn in range(12)]
        return all(scaling(shape=size).call(ones(size), np.float32(number))[0].sum() == size * number for size in sizes)

    assert all(together(work))


def test_the_thread_count_may_change_between_and_during_calls(set_threads):
    set_threads(8)
    a = np.random.default_rng(0).integers(-4, 5, (256, 256)).astype(np.float32)
    routine, wanted = dotfuse.jit(lambda a, b: a @ b).compile(a, a.copy()).compiled.routine, a @ a

    def work(number):
        for turn in range(100):
            set_threads(1 + (3 * turn + number) % 8)
            assert np.array_equal(routine.call(a, a)[0], wanted)

    together(work, 3)


def test_a_fork_while_the_pool_and_the_compiler_are_busy():
    code = """
        statuses = []
        for turn in range(5):
            time.sleep(0.013)
            if not (child := os.fork()):
                signal.alarm(30)
                right = (dotfuse.matmul(a, a) == 256).all() and (dotfuse.multiply(np.ones(turn + 2), 3) == 3).all()
                os._exit(0 if right and len(os.listdir("/proc/self/task")) > 1 else 1)
            statuses.append(os.waitpid(child, 0)[1])
        print(statuses)
    """
    assert run_python(BUSY + code) == "[0, 0, 0, 0, 0]"


@pytest.mark.parametrize("seconds", [0, 0.03])
def test_exit_while_daemon_threads_run_and_compile(seconds, tmp_path):
    code = f"""
        threading.Thread(target=dotfuse.compile({COUNT_UP!r}), args=(np.int64(1),), daemon=True).start()
        time.sleep({seconds})
        print("leaving")
    """
    assert run_python(BUSY + code, DOTFUSE_CACHE_DIR=str(tmp_path)) == "leaving"


def test_ctrl_c_stops_an_endless_loop_and_exit_handlers_may_compile():
    code = f"""
        import atexit
        atexit.register(lambda: print(dotfuse.subtract(np.arange(3), 1)))
        count_up = dotfuse.compile({COUNT_UP!r})
        count_up(np.int64(-5))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            count_up(np.int64(1))
        except KeyboardInterrupt:
            print("stopped", count_up(np.int64(-5)))
    """
    assert run_python(code).splitlines() == ["stopped 0", "[-1  0  1]"]


@pytest.mark.parametrize("size", [4, 1 << 20])  # with the GIL kept, and released
def test_an_exception_in_a_callback_reaches_the_caller(size):
    failures = [ZeroDivisionError("from the callback")]

    def fail_once():
        assert dotfuse.add(ones(size), 1).min() == 2  # a callback may itself run kernels
        if failures:
            raise failures.pop()

    routine = calling(fail_once, scaling(shape=size))
    with pytest.raises(ZeroDivisionError, match="from the callback"):
        routine.call(ones(size), np.float32(2))
    assert (routine.call(ones(size), np.float32(2))[0] == 2).all()


def test_idle_workers_sleep(set_threads):
    def running():
        states = [path.read_text().rpartition(")")[2].split()[0] for path in Path("/proc/self/task").glob("*/stat")]
        return states.count("R")

    set_threads(8)
    dotfuse.matmul(ones(512, 512), ones(512, 512))
    # A thread that spins is always runnable, however busy the machine is.
    assert any(time.sleep(0.01) or running() == 1 for _ in range(1000))
