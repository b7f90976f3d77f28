"""Sweep the gaps of new rows under fixed parameters, each row with a stream of random numbers of its own."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import kernel
from bayesimpute.kernels.interpreter import Program, draw_gamma, draw_poisson, run
from bayesimpute.kernels.numerics import cholesky, solve_lower, solve_upper

Task = IntEnum("Task", "CODE JOINT NORMAL UNIFORM EXPONENTIAL GAMMA POISSON")
Stage = IntEnum("Stage", "LOAD SWEEP READ", start=0)


class Schedule(NamedTuple):
    """`tasks` says what to do in each of the program's passes. `stages` says where each `Stage` starts among them.

    A row of `tasks` is (task, slot, size, place). CODE goes to the interpreter, and JOINT to `_joint_step`, with the
    precision at that place in `numbers`. The others overwrite the slot with a draw, whose parameter it may hold.
    """

    program: Program
    tasks: np.ndarray
    stages: np.ndarray


@kernel
def _joint_step(cells: np.ndarray, p: int, precision: np.ndarray, rows: np.ndarray) -> None:
    """The step from any point to a normal draw of some of p latents, given the others.

    `cells` starts with three runs of p slots: the mask of those latents, the log-density's gradient, and standard
    normal noise, which the step overwrites.
    """
    chosen, factor, step = np.empty(p, np.int64), np.empty((p, p)), np.empty(p)
    for i in rows:
        size = 0
        for j in range(p):
            chosen[size] = j
            size += cells[j, i] != 0
        for a in range(size):
            step[a] = cells[p + chosen[a], i]
            for b in range(a + 1):
                factor[a, b] = precision[chosen[a] * p + chosen[b]]
        cholesky(factor, size)
        solve_lower(factor, step, size)
        for a in range(size):
            step[a] += cells[2 * p + chosen[a], i]
        solve_upper(factor, step, size)
        for a in range(size):
            cells[2 * p + chosen[a], i] = step[a]


@kernel
def _draw(
    task: int, cell: np.ndarray, rows: np.ndarray, streams: np.ndarray, state: np.ndarray, rng: np.random.Generator
) -> None:
    for i in rows:
        for word in range(4):
            state[word] = streams[i, word]
        if task == Task.NORMAL:
            cell[i] = rng.standard_normal()
        elif task == Task.UNIFORM:
            cell[i] = rng.random()
        elif task == Task.EXPONENTIAL:
            cell[i] = rng.standard_exponential()
        elif task == Task.GAMMA:
            cell[i] = draw_gamma(cell[i], rng)
        else:
            cell[i] = draw_poisson(cell[i], rng)
        for word in range(4):
            streams[i, word] = state[word]


@kernel
def run_stages(
    schedule: Schedule,
    order: np.ndarray,
    cells: np.ndarray,
    numbers: np.ndarray,
    places: np.ndarray,
    parameters: np.ndarray,
    gaps: np.ndarray,
    drawn: np.ndarray,
    streams: np.ndarray,
    state: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Run the stages in `order`, overwriting `cells`, `numbers`, `drawn` and `streams`.

    Each LOAD first puts the next row of `parameters` in `numbers[places]`. Each READ ends by copying the
    cells at `gaps`, pairs of a slot and a row, to the next column of `drawn`. A row of `streams` is the state of
    `rng` for that row of the table, and `state` is the generator's own memory.
    """
    program, tasks, loads, reads = schedule.program, schedule.tasks, 0, 0
    for stage in order:
        if stage == Stage.LOAD:
            for k in range(len(places)):
                numbers[places[k]] = parameters[loads, k]
            loads += 1
        for k in range(schedule.stages[stage], schedule.stages[stage + 1]):
            first, last = program.passes[k, 2], program.passes[k, 3]
            if first == last:
                continue
            if tasks[k, 0] == Task.CODE:
                run(
                    Program(program.code, program.passes[k : k + 1], program.rows, program.registers),
                    cells,
                    numbers,
                    rng,
                )
            elif tasks[k, 0] == Task.JOINT:
                _joint_step(cells[tasks[k, 1] :], tasks[k, 2], numbers[tasks[k, 3] :], program.rows[first:last])
            else:
                _draw(tasks[k, 0], cells[tasks[k, 1]], program.rows[first:last], streams, state, rng)
        if stage == Stage.READ:
            for k in range(len(gaps)):
                drawn[k, reads] = cells[gaps[k, 0], gaps[k, 1]]
            reads += 1
