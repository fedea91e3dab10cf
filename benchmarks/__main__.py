"""Time measurecvx beside specialist packages, on one thread, and check the results of both."""

from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.peers import (
    constraints,
    designs,
    entropy,
    normal_means,
    pharmacokinetics,
    regression,
    robustness,
    simulation,
)
from benchmarks.peers.rows import HEADER, run_row
from benchmarks.report import build_parser, run_table

COMMAND = "python -m benchmarks"

parser = build_parser(COMMAND, __doc__)
parser.add_argument("--data", type=Path, help="the directory of the pharmacokinetic studies")
parser.add_argument("--npag", type=Path, help="the NPAG executable of Pmetrics' example, beside its input files")
parser.add_argument("--baseline", type=Path, help="a checkout of commit fb73d4b")
options = parser.parse_args()
rows = [
    *pharmacokinetics.build_rows(options.data, options.npag, options.baseline),
    *simulation.build_rows(),
    *normal_means.build_rows(),
    *regression.build_rows(),
    *constraints.build_rows(),
    *designs.build_rows(),
    *entropy.build_rows(),
    *robustness.build_rows(),
]
with threadpool_limits(1):
    run_table(COMMAND, options, HEADER, {row.name: partial(run_row, row) for row in rows})
