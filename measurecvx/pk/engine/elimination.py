"""Sparse Gaussian elimination as a list of inner products, which Python plans once and compiled code runs."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from measurecvx.arrays import Array, Indices
from measurecvx.pk.engine.compilation import jit
from measurecvx.pk.engine.layout import Pointer
from measurecvx.pk.engine.simd import multiply_add, offset

# The first two slots of the values hold these numbers. The inputs follow them, and then the instructions' results.
ZERO, ONE, FIRST_INPUT = range(3)
# The header of the code. Each instruction follows as its entry's slot, its factor, its number of pairs, and those.
_FIRST_RESULT, _FIRST_VARYING_RESULT, SLOT_COUNT, _FIRST_VARYING_INSTRUCTION, _HEADER_SIZE = range(5)
# In place of a factor's slot: the instruction's result is inverted.
_RECIPROCAL = -1

type Pairs = list[tuple[int, int]]


class Entry(NamedTuple):
    """The number `constant` plus the value in `slot`."""

    constant: float = 0.0
    slot: int = ZERO


class _Instruction(NamedTuple):
    """(entry − the sum of the products of the pairs' values) × the value of `factor`."""

    entry: Entry
    pairs: Pairs
    factor: int

    def list_operands(self) -> list[int]:
        return [self.entry.slot, self.factor, *(slot for pair in self.pairs for slot in pair)]


class EliminationPlan:
    """The instructions that solve linear systems whose entries are among `input_count` inputs."""

    def __init__(self, input_count: int) -> None:
        self._first_result = FIRST_INPUT + input_count
        self._instructions: list[_Instruction] = []

    def add_instruction(self, entry: Entry, pairs: Pairs, factor: int = ONE) -> int:
        """Return the slot of (`entry` − the sum of the products of `pairs`) × `factor`."""
        if not entry.constant and not pairs and (factor == ONE or entry.slot == ZERO):
            return entry.slot
        self._instructions.append(_Instruction(entry, pairs, factor))
        return self._first_result + len(self._instructions) - 1

    def add_solve(self, matrix: Mapping[tuple[int, int], Entry], right_side: Sequence[int]) -> tuple[list[int], ...]:
        """Solve by Doolittle's method, without pivoting. Return the slots of the solution and of the pivots' inverses.

        `matrix` has the nonzero entries by row and column.
        """
        size = len(right_side)
        upper: list[dict[int, int]] = []  # the rows of U beyond the diagonal, with the right side as column `size`
        inverse_pivots: list[int] = []
        for row in range(size):
            pairs: list[Pairs] = [[] for _ in range(size + 1)]
            upper.append({})
            for column in range(size + 1):
                entry = Entry(slot=right_side[row]) if column == size else matrix.get((row, column), Entry())
                if column == row:
                    inverse_pivots.append(self.add_instruction(entry, pairs[column], _RECIPROCAL))
                elif column > row:
                    if (slot := self.add_instruction(entry, pairs[column])) != ZERO:
                        upper[row][column] = slot
                elif (multiplier := self.add_instruction(entry, pairs[column], inverse_pivots[column])) != ZERO:
                    for later_column, slot in upper[column].items():
                        pairs[later_column].append((multiplier, slot))
        solution = [ZERO] * size
        for row in reversed(range(size)):
            entry = Entry(slot=upper[row].pop(size, ZERO))
            known = [(slot, solution[column]) for column, slot in reversed(upper[row].items())]
            solution[row] = self.add_instruction(entry, known, inverse_pivots[row])
        return solution, inverse_pivots

    def encode(self, outputs: Sequence[int], varying_inputs: Collection[int]) -> tuple[Indices, Array, Indices]:
        """Return the `code` and `constants` for `run_instructions`, and the slots that then hold `outputs`.

        An instruction that no output needs is left out. Those that no slot of `varying_inputs` affects come first.
        """
        needed = set(outputs)
        kept = []
        for slot, instruction in reversed(list(enumerate(self._instructions, self._first_result))):
            if slot in needed:
                needed.update(instruction.list_operands())
                kept.append((slot, instruction))
        kept.reverse()
        varying = set(varying_inputs)
        for slot, instruction in kept:
            if not varying.isdisjoint(instruction.list_operands()):
                varying.add(slot)
        kept.sort(key=lambda item: item[0] in varying)
        slots = {slot: slot for slot in range(_RECIPROCAL, self._first_result)}
        code = [0] * _HEADER_SIZE
        code[_FIRST_RESULT] = code[_FIRST_VARYING_RESULT] = self._first_result
        code[SLOT_COUNT] = self._first_result + len(kept)
        code[_FIRST_VARYING_INSTRUCTION] = _HEADER_SIZE
        for result, (slot, (entry, pairs, factor)) in enumerate(kept, self._first_result):
            slots[slot] = result
            code += [slots[entry.slot], slots[factor], len(pairs), *(slots[item] for pair in pairs for item in pair)]
            if slot not in varying:
                code[_FIRST_VARYING_RESULT] = result + 1
                code[_FIRST_VARYING_INSTRUCTION] = len(code)
        constants = [instruction.entry.constant for _, instruction in kept]
        return np.array(code), np.array(constants), np.array([slots[slot] for slot in outputs])


@jit
def run_instructions(code: Pointer, constants: Pointer, values: Pointer, is_repeated: bool) -> None:
    """Compute the results in `values` from its inputs. If `is_repeated`, only the varying inputs have changed."""
    values[ZERO] = 0.0
    values[ONE] = 1.0
    first_result = code[_FIRST_RESULT]
    instruction = offset(code, code[_FIRST_VARYING_INSTRUCTION] if is_repeated else _HEADER_SIZE)
    for result in range(code[_FIRST_VARYING_RESULT] if is_repeated else first_result, code[SLOT_COUNT]):
        total = values[instruction[0]] + constants[result - first_result]
        factor = instruction[1]
        pair_count = instruction[2]
        instruction = offset(instruction, 3)
        while pair_count > 0:
            total = multiply_add(-values[instruction[0]], values[instruction[1]], total)
            instruction = offset(instruction, 2)
            pair_count -= 1
        values[result] = 1.0 / total if factor == _RECIPROCAL else total * values[factor]
