"""Run commit fb73d4b of this package, with the kernels of numba_kernels.py, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import numba_kernels
from benchmarks.peers.accuracy import Distribution
from benchmarks.peers.rows import UnavailableError
from benchmarks.peers.rscript import THREAD_LIMITS
from benchmarks.timing import TimedResult

BASELINE_NAME = "commit fb73d4b with a Numba kernel"


class BaselineFit(NamedTuple):
    prior: Distribution
    status: str


def time_baseline(checkout: Path | None, study_name: str, study_path: Path) -> TimedResult:
    """Fit the study once with the package in `checkout`. `study_name` is a key of `numba_kernels.BUILDERS`."""
    if checkout is None or not (checkout / "measurecvx" / "__init__.py").exists():
        raise UnavailableError("give `--baseline` a checkout of that commit")
    output = subprocess.check_output(
        [sys.executable, "-P", numba_kernels.__file__, study_name, study_path],
        env=os.environ | THREAD_LIMITS | {"PYTHONPATH": str(checkout.resolve())},
    )
    result = json.loads(output)
    prior = Distribution(np.array(result["atoms"]), np.array(result["weights"]))
    return TimedResult(result["seconds"], BaselineFit(prior, result["status"]))
