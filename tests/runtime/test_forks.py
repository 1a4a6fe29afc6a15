"""A child can do whatever another thread of its parent was in the middle of."""

import pytest
from processes import run_python

NEGATE = "e { x = f32[3] parameter(0) y = f32[3] negate(x) }"
FIRST_USES = {
    "jit": "dotfuse.jit(lambda x: -x)(x)",
    "primitive": "dotfuse.multiply(x, -1)",
    "hlo": f"dotfuse.compile({NEGATE!r})(x)",
    "report": f"dotfuse.compile({NEGATE!r}).explain() and dotfuse.interpret({NEGATE!r}, x)",
}
FORK = """
        def fork(work):
            if not (child := os.fork()):
                signal.alarm(60)
                other = threading.Thread(target=work)  # it must not find a lock that the forking thread took
                other.start(), other.join()
                os._exit(0 if work() else 1)
            return child
"""


@pytest.mark.parametrize("name", FIRST_USES)
def test_forks_all_through_a_first_use(name):
    code = f"""
        x = np.ones(3, np.float32)
        work = lambda: (({FIRST_USES[name]}) == -1).all()
        threading.Thread(target=work).start()
        children = [time.sleep(delay) or fork(work) for delay in (0, 0.005, 0.02, 0.1)]
        print([os.waitpid(child, 0)[1] for child in children])
    """
    assert run_python(FORK + code) == "[0, 0, 0, 0]"


@pytest.mark.parametrize("module", ["dotfuse.frontends.hlo", "llvmlite.binding", "dotfuse.codegen.llvm.builder"])
def test_a_fork_in_the_middle_of_an_import(module, tmp_path):
    code = f"""
        from importlib.machinery import SourceFileLoader
        inside, run = threading.Event(), SourceFileLoader.exec_module

        def slowly(loader, module):
            if module.__name__ == {module!r}:
                inside.set(), time.sleep(0.2)
            run(loader, module)

        SourceFileLoader.exec_module = slowly
        x = np.ones(3, np.float32)
        work = lambda: ({FIRST_USES["hlo"]} == -1).all()
        threading.Thread(target=work).start()
        print(inside.wait(60), os.waitpid(fork(work), 0)[1])
    """
    assert run_python(FORK + code, DOTFUSE_CACHE_DIR=str(tmp_path)) == "True 0"


def test_a_child_finds_a_renewed_lock_free():
    code = """
        lock, taken = dotfuse.runtime.parallel.forks.RenewedLock(), threading.Event()

        def hold():
            with lock:
                taken.set(), time.sleep(100)

        def work():
            with lock:
                return True

        threading.Thread(target=hold, daemon=True).start()
        taken.wait()
        print(os.waitpid(fork(work), 0)[1])
    """
    assert run_python(FORK + code) == "0"
