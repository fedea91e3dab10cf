"""The table of peers reports the fastest peer, and skips a peer or a data set that is missing."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import measurecvx as mc
from benchmarks.peers import baseline, npag, numba_kernels, pharmacokinetics
from benchmarks.peers.rows import HEADER, Comparison, Row, import_peer, run_row
from benchmarks.timing import TimedResult
from measurecvx.pk.likelihood import PopulationLikelihood


def run_comparison(peers):
    comparison = Comparison(lambda: sum(range(10**6)), peers, str)
    return dict(zip(HEADER, run_row(Row("name", "work", lambda: comparison)), strict=True))


def test_fastest_available_peer_is_reported():
    cells = run_comparison(
        {
            "slow": lambda: TimedResult(5.0, "slow result"),
            "fast": lambda: TimedResult(2.0, "fast result"),
            "missing": partial(import_peer, "not_a_package"),
        }
    )
    assert cells["Against"] == "fast; missing skipped: not_a_package is not installed; slow took 5 s"
    assert cells["Theirs"] == "2 s"
    assert cells["Their accuracy"] == "fast result"


@pytest.mark.parametrize("name", [None, "np_run"])
def test_missing_executable_is_skipped(name, tmp_path):
    cells = run_comparison({"NPAG": partial(npag.time_npag, name and tmp_path / name)})
    assert "--npag" in cells["Against"]
    assert cells["Ratio"] == ""


def test_missing_baseline_is_skipped(tmp_path):
    for checkout in (None, tmp_path):
        cells = run_comparison({"baseline": partial(baseline.time_baseline, checkout, "metabolite", tmp_path)})
        assert "--baseline" in cells["Against"]


def test_baseline_kernel_is_the_likelihood_of_our_model():
    table = pd.DataFrame(
        {
            "ID": np.repeat([1, 2, 3], 5),
            "TIME": np.tile([0, 1, 12, 14, 30], 3),
            "AMT": np.outer([1e4, 4e4, 1e4], [1, 0, 1, 0, 0]).ravel(),
            "DV": np.outer([1, 4, 2], [0, 80, 0, 120, 20]).ravel(),
        }
    )
    box = mc.Box(**numba_kernels.BOUNDS["michaelis_menten"])
    kernel = PopulationLikelihood(
        pharmacokinetics.MICHAELIS_MENTEN_MODEL, mc.pk.read_study(table), lambda row, p: 1 + 0.2 * row.prediction
    ).build_kernel(box)
    points = box.scan(30)
    np.testing.assert_allclose(numba_kernels.build_michaelis_menten(table)(points), kernel.evaluate(points), rtol=1e-6)


def test_missing_study_is_skipped(tmp_path):
    for row in pharmacokinetics.build_rows(tmp_path, None, None):
        assert run_row(row)[1].startswith("skipped: give `--data`")
