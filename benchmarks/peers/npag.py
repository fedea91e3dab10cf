"""Run the Fortran engine of Pmetrics on a prepared input."""

import re
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.rows import UnavailableError
from benchmarks.timing import TimedResult

INPUT_NAMES = ("npag103.inp", "npagdriv.f")  # Pmetrics writes both, and the engine reads both


class NpagCycle(NamedTuple):
    number: int
    log_likelihood: float
    gamma: float


def time_npag(executable: Path | None) -> TimedResult:
    """Run `executable` once in a temporary directory. The result is the last cycle in its log."""
    if executable is None or not all(path.exists() for path in [executable, *map(executable.with_name, INPUT_NAMES)]):
        raise UnavailableError(f"give `--npag` an executable beside {' and '.join(INPUT_NAMES)}")
    with tempfile.TemporaryDirectory() as directory:
        for name in INPUT_NAMES:
            shutil.copy(executable.with_name(name), directory)
        Path(directory, "extnum").write_text("1\n")  # the suffix of the output files
        start_time = _get_child_user_time()
        subprocess.run([executable.resolve()], cwd=directory, input=b"go\n", capture_output=True, check=True)
        seconds = _get_child_user_time() - start_time
        last_line = re.findall(r"^ *\d+ .*", Path(directory, "ILOG0001").read_text(), re.MULTILINE)[-1]
    cycle, log_likelihood, gamma = map(float, last_line.split()[:3])
    return TimedResult(seconds, NpagCycle(int(cycle), log_likelihood, gamma))


def _get_child_user_time() -> float:
    """System time is left out, since the engine spends it on writing files in each cycle."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
