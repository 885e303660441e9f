import platform
import subprocess
import sys

import pytest

SCRIPT = """
import psutil
from dialwatch.daemon.worker import give_back_memory

kept = [b"x" * size for size in [50_000] * 2000][9::10]  # a tenth of 100 MB stays, and pins the heap
before = psutil.Process().memory_info().rss
give_back_memory()
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked")
def test_freed_buffers_go_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT])) > 70_000_000
