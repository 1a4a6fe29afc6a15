import os
import stat
from dataclasses import replace

import numpy as np
import pytest
from processes import run_python
from runtime_samples import ones, scaling

from dotfuse.runtime.loading import disk_cache, loader
from dotfuse.targets.families import AVX2, AVX512


@pytest.fixture
def folder(tmp_path, monkeypatch):
    scaling()  # the runtime's own code is loaded once, so keep it out of the new folder
    monkeypatch.setenv("DOTFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles():
    """Load a kernel as a new process would, check it, and count the compiles."""
    loader.forget_kernels()
    before = loader.compile_count()
    np.testing.assert_array_equal(scaling().call(ones(4), np.float32(3))[0], [3] * 4)
    return loader.compile_count() - before


def test_a_kernel_is_compiled_once_and_kept_private(folder):
    assert [compiles(), compiles()] == [1, 0]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_second_process_neither_compiles_nor_imports_a_generator(folder):
    code = """
        from dotfuse.runtime.loading.loader import compile_count
        print(dotfuse.add(np.arange(3), 1), compile_count(), "dotfuse.codegen.llvm.builder" in sys.modules)
    """
    assert run_python(code, PYTHONHASHSEED="1") == "[1 2 3] 1 True"
    assert run_python(code, PYTHONHASHSEED="2") == "[1 2 3] 0 False"


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path: path.write_bytes(bytes(b ^ (i == 200) for i, b in enumerate(path.read_bytes()))),
    "writable by others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a link": lambda path: path.symlink_to(path.rename(path.parent.parent / "moved")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    DAMAGE[damage](*folder.iterdir())
    assert [compiles(), compiles()] == [1, 0]


def test_an_entry_under_another_key_is_a_miss(tmp_path):
    disk_cache.write(tmp_path, "a" * 40, b"code")
    assert disk_cache.read(tmp_path, "a" * 40) == b"code"
    (tmp_path / f"{'a' * 40}.kernel").rename(tmp_path / f"{'b' * 40}.kernel")
    assert disk_cache.read(tmp_path, "b" * 40) is None


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    compiles()
    folder.chmod(0o777)
    assert [compiles(), compiles()] == [1, 1]
    assert "other users" in disk_cache.describe_cache().problem


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    compiles()
    really_open = os.open

    def refuse(*_):
        raise PermissionError

    # Permissions would not stop root.
    monkeypatch.setattr(os, "open", lambda path, flags, *mode: (refuse if mode else really_open)(path, flags))
    monkeypatch.setattr(os, "utime", refuse)
    assert compiles() == 0
    disk_cache.clear_cache()
    assert [compiles(), compiles()] == [1, 1]
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file")
    assert [compiles(), compiles()] == [1, 1]


def test_the_key_covers_the_cpu_the_spec_and_the_compiler(monkeypatch):
    targets = [AVX2, AVX512, replace(AVX2, features=AVX2.features | {"avxvnni"})]
    keys = {disk_cache.key_for(spec, target) for target in targets for spec in (1, 1.0, True, 0.0, -0.0)}
    monkeypatch.setattr(disk_cache, "_toolchain", lambda: "another")
    assert len({*keys, disk_cache.key_for(1, AVX2)}) == 16


def test_the_size_is_bounded_and_the_newest_stay(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 1 << 20)
    for number in range(600):
        disk_cache.write(disk_cache.usable_folder(), key := disk_cache.key_for(number, AVX2), bytes(8000))
        assert number % 20 or disk_cache.describe_cache().bytes <= 1 << 20
    assert disk_cache.read(folder, key) == bytes(8000)


def test_clearing_leaves_other_files(folder):
    compiles()
    (folder / "mine.kernel").write_text("not an entry")
    assert disk_cache.describe_cache().entries == disk_cache.clear_cache() == 1
    assert [path.name for path in folder.iterdir()] == ["mine.kernel"]
