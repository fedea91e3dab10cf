"""The starts that global pricing derives from the structure of the certificate."""

from measurecvx.solver.pricing.certificate import Certificate, Starts, assign_member
from measurecvx.solver.pricing.settings import get_heuristics
from measurecvx.solver.pricing.starts.cell_starts import generate_cell_starts
from measurecvx.solver.pricing.starts.components import LikelihoodComponents
from measurecvx.solver.pricing.starts.lattice import generate_lattice_starts
from measurecvx.solver.pricing.starts.least_curvature import generate_least_curvature_starts
from measurecvx.solver.pricing.starts.ridges import generate_ridge_starts
from measurecvx.solver.pricing.starts.row_modes import (
    generate_mode_starts,
    generate_perturbations,
    generate_single_row_starts,
)
from measurecvx.solver.pricing.starts.subdivision import generate_subdivision_starts, needs_subdivision
from measurecvx.solver.pricing.starts.vertices import generate_vertex_starts
from measurecvx.solver.pricing.state import PricingState


def generate_structured_starts(certificate: Certificate, state: PricingState) -> tuple[list[Starts], PricingState]:
    block = certificate.block
    heuristics = get_heuristics()
    groups: list[Starts] = []
    if len(block.family) > 2:  # a transport plan has its own starts
        return groups, state
    if len(certificate.atoms) and heuristics.least_curvature_starts:
        groups.append(generate_least_curvature_starts(certificate))
    if block.domain.freedom > 1 and (components := LikelihoodComponents.from_certificate(certificate)):
        groups += [assign_member(generate_cell_starts(certificate, maxima)) for maxima in block.scan.cell_maxima]
        if heuristics.ridge_starts:
            groups.append(assign_member(generate_ridge_starts(components, state.rng)))
        if block.domain.freedom > 2 and heuristics.row_mode_starts:
            points, state = generate_mode_starts(components, state)
            groups.append(assign_member(points))
            if heuristics.perturbation_starts:
                groups.append(assign_member(generate_perturbations(certificate, state.row_modes, state.rng)))
            # These matter only in the last call. Before it, their many similar maxima would fill the column pool.
            if heuristics.single_row_starts and not certificate.is_violated_at(points):
                groups.append(assign_member(generate_single_row_starts(certificate, state.row_modes, state.rng)))
    generators = [
        (generate_lattice_starts, heuristics.lattice_starts),
        (generate_vertex_starts, heuristics.vertex_starts),
        (generate_subdivision_starts, needs_subdivision(block, state)),
    ]
    for member in range(len(block.family)):
        groups += [assign_member(generate(certificate, member, state.rng), member) for generate, on in generators if on]
    return groups, state
