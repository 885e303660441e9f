"""A compiled kernel belongs to one build."""

import os
import runpy
import subprocess
import sys

import numba

from dialwatch_core.jit.cache import awaits_storing

CALLER = """
from callee import double
from limits import STEP
from dialwatch_core.jit import kernel

@kernel
def run(x):
    return double(x) + STEP

print(run(1), sum(run.whole.stats.cache_hits.values()))
"""
CALLEE = """
from dialwatch_core.jit import kernel

@kernel
def double(x):
    return {factor} * x
"""


def run_build(folder, factor, step, **env):
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(factor=factor))
    (folder / "limits.py").write_text(f"STEP = {step}")
    command = [sys.executable, "-B", folder / "caller.py"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True)


def test_a_change_in_another_file_compiles_the_caller_again(tmp_path):
    assert run_build(tmp_path, 2, 10).stdout == "12 0\n"
    assert run_build(tmp_path, 2, 10).stdout == "12 1\n"
    assert run_build(tmp_path, 3, 10).stdout == "13 0\n"
    assert run_build(tmp_path, 3, 20).stdout == "23 0\n"


def test_a_compiled_kernel_loads_without_the_compiler_and_a_new_one_still_compiles(tmp_path):
    (tmp_path / "tripling.py").write_text(
        "import numpy as np\nfrom dialwatch_core.jit import kernel\n@kernel\ndef triple(x): return np.full(3, 3 * x)[1]"
    )

    def printed(program):
        command = [sys.executable, "-B", "-c", f"import sys\nfrom tripling import triple\n{program}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    first = "print(triple(2), bool({'numba.np.linalg', 'numba.np.arrayobj'} & sys.modules.keys()))"
    assert printed(first) == "6 True\n"
    assert printed(f"{first}\nprint(triple(0.5))") == "6 False\n1.5\n"


def test_a_build_starts_over_the_cache_of_one_whose_classes_have_moved(tmp_path):
    caller = "from {} import Pair\nfrom callee import first\nprint(first(Pair(3, 4)))"
    (tmp_path / "callee.py").write_text(
        "from dialwatch_core.jit import kernel\n@kernel\ndef first(pair): return pair.a"
    )
    for module in ("old_home", "new_home"):
        home = tmp_path / f"{module}.py"
        home.write_text("from collections import namedtuple\nPair = namedtuple('Pair', 'a b')")
        command = [sys.executable, "-B", "-c", caller.format(module)]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout == "3\n"
        home.unlink()


def test_with_no_writable_folder_kernels_run_and_one_warning_names_the_setting(tmp_path):
    in_the_way = tmp_path / "__pycache__"  # a file, so that not even root can write below it
    in_the_way.touch()
    ran = run_build(tmp_path, 2, 10, XDG_CACHE_HOME=str(in_the_way), NUMBA_CACHE_DIR="")
    assert ran.stdout == "12 0\n"
    assert ran.stderr.count("set NUMBA_CACHE_DIR") == 1


def test_a_kernel_awaits_storing_until_it_is_compiled(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("from dialwatch_core.jit import kernel\n@kernel\ndef double(x): return 2 * x")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    double = runpy.run_path(str(tmp_path / "doubling.py"), run_name="runpy")["double"]
    assert awaits_storing(double)
    assert double(2) == 4
    assert not awaits_storing(double)
