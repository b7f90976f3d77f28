"""Run compiled expression trees over rows of a chain's state.

A chain's state is `cells`, of shape (slots, rows), and `numbers`, a flat array of parameters and
constants. Each instruction works on a register of up to `WIDTH` rows, so that its loop vectorises and
a new model needs no new machine code.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiled import kernel
from bayesimpute.kernels.exponentials import exp_into, log_into
from bayesimpute.kernels.held import Held
from bayesimpute.kernels.numerics import interpolate

WIDTH = 128

Op = IntEnum(
    "Op",
    "NUMBER CELL STORE KEEP ACCUMULATE AFFINE ADD_SCALED "
    "ADD SUBTRACT MULTIPLY DIVIDE POWER MINIMUM MAXIMUM LESS LESS_EQUAL EQUAL "
    "WHERE EXP LOG SQRT ABS SIN COS FLOOR SOFTPLUS LGAMMA DIGAMMA INTERP NORMAL UNIFORM EXPONENTIAL GAMMA POISSON",
)


class Program(NamedTuple):
    """Passes that run one after another.

    A row of `code` is (operation, target, a, b, c, d). A row of `passes` is (start, stop, first, last):
    `code[start:stop]` runs over `rows[first:last]`.
    """

    code: np.ndarray
    passes: np.ndarray
    rows: np.ndarray
    registers: int


@kernel
def digamma(x: float) -> float:
    shift = 0.0
    while 0 < x < 8:
        shift -= 1 / x
        x += 1
    r = 1 / (x * x)
    return shift + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@kernel
def draw_gamma(shape: float, rng: np.random.Generator) -> float:
    return rng.standard_gamma(shape) if 0 < shape < math.inf else math.nan


@kernel
def draw_poisson(mean: float, rng: np.random.Generator) -> float:
    return rng.poisson(min(mean, 1e15)) if mean >= 0 else math.nan


@kernel
def run(program: Program, cells: np.ndarray, numbers: np.ndarray, rng: np.random.Generator) -> None:
    """Run every pass. STORE overwrites `cells`; KEEP and ACCUMULATE overwrite `numbers`."""
    code, passes, rows = program.code, program.passes, program.rows
    r, spare = np.empty((program.registers, WIDTH)), np.empty(WIDTH)
    for each in range(len(passes)):
        for first in range(passes[each, 2], passes[each, 3], WIDTH):
            n = min(WIDTH, passes[each, 3] - first)
            here, adjacent, start = rows[first : first + n], True, np.uint64(rows[first])
            for i in range(n):
                adjacent &= here[i] == rows[first] + i
            for line in range(passes[each, 0], passes[each, 1]):
                op, t, a, b, c = code[line, 0], code[line, 1], code[line, 2], code[line, 3], code[line, 4]
                if op == Op.NUMBER:
                    number = numbers[a]
                    for i in range(n):
                        r[t, i] = number
                elif op == Op.CELL and adjacent:
                    for i in range(n):
                        r[t, i] = cells[a, start + np.uint64(i)]
                elif op == Op.STORE and adjacent:
                    for i in range(n):
                        cells[t, start + np.uint64(i)] = r[a, i]
                elif op == Op.CELL:
                    for i in range(n):
                        r[t, i] = cells[a, here[i]]
                elif op == Op.STORE:
                    for i in range(n):
                        cells[t, here[i]] = r[a, i]
                elif op == Op.KEEP:
                    numbers[t] = r[a, 0]
                elif op == Op.ACCUMULATE:
                    total = 0.0
                    for i in range(n):
                        total += r[a, i]
                    numbers[t] += total
                elif op == Op.AFFINE:
                    factor, shift = numbers[b], numbers[c]
                    for i in range(n):
                        r[t, i] = factor * r[a, i] + shift
                elif op == Op.ADD_SCALED:
                    factor = numbers[c]
                    for i in range(n):
                        r[t, i] = r[a, i] + factor * r[b, i]
                elif op == Op.ADD:
                    for i in range(n):
                        r[t, i] = r[a, i] + r[b, i]
                elif op == Op.SUBTRACT:
                    for i in range(n):
                        r[t, i] = r[a, i] - r[b, i]
                elif op == Op.MULTIPLY:
                    for i in range(n):
                        r[t, i] = r[a, i] * r[b, i]
                elif op == Op.DIVIDE:
                    for i in range(n):
                        r[t, i] = r[a, i] / r[b, i]
                elif op == Op.POWER:
                    for i in range(n):
                        r[t, i] = r[a, i] ** r[b, i]
                elif op == Op.MINIMUM:
                    for i in range(n):
                        r[t, i] = r[b, i] if r[b, i] < r[a, i] else r[a, i]
                elif op == Op.MAXIMUM:
                    for i in range(n):
                        r[t, i] = r[b, i] if r[b, i] > r[a, i] else r[a, i]
                elif op == Op.LESS:
                    for i in range(n):
                        r[t, i] = r[a, i] < r[b, i]
                elif op == Op.LESS_EQUAL:
                    for i in range(n):
                        r[t, i] = r[a, i] <= r[b, i]
                elif op == Op.EQUAL:
                    for i in range(n):
                        r[t, i] = r[a, i] == r[b, i]
                elif op == Op.WHERE:
                    for i in range(n):
                        then, otherwise = r[b, i], r[c, i]
                        r[t, i] = then if r[a, i] != 0 else otherwise
                elif op == Op.EXP:
                    exp_into(r[a, :n], r[t])
                elif op == Op.LOG:
                    log_into(r[a, :n], r[t])
                elif op == Op.SQRT:
                    for i in range(n):
                        r[t, i] = math.sqrt(r[a, i])
                elif op == Op.ABS:
                    for i in range(n):
                        r[t, i] = abs(r[a, i])
                elif op == Op.SIN:
                    for i in range(n):
                        r[t, i] = math.sin(r[a, i])
                elif op == Op.COS:
                    for i in range(n):
                        r[t, i] = math.cos(r[a, i])
                elif op == Op.FLOOR:
                    for i in range(n):
                        r[t, i] = np.floor(r[a, i])
                elif op == Op.SOFTPLUS:
                    for i in range(n):
                        r[t, i] = -abs(r[a, i])
                    exp_into(r[t, :n], spare)
                    for i in range(n):
                        spare[i] += 1
                    log_into(spare[:n], r[t])
                    for i in range(n):
                        r[t, i] += max(r[a, i], 0.0)
                elif op == Op.LGAMMA:
                    for i in range(n):
                        r[t, i] = math.lgamma(r[a, i])
                elif op == Op.DIGAMMA:
                    for i in range(n):
                        r[t, i] = digamma(r[a, i])
                elif op == Op.INTERP:
                    size = code[line, 5]
                    interpolate(r[a, :n], numbers[b : b + size], numbers[c : c + size], r[t])
                elif op == Op.NORMAL:
                    for i in range(n):
                        r[t, i] = rng.standard_normal()
                elif op == Op.UNIFORM:
                    for i in range(n):
                        r[t, i] = rng.random()
                elif op == Op.EXPONENTIAL:
                    for i in range(n):
                        r[t, i] = rng.standard_exponential()
                elif op == Op.GAMMA:
                    for i in range(n):
                        r[t, i] = draw_gamma(r[a, i], rng)
                elif op == Op.POISSON:
                    for i in range(n):
                        r[t, i] = draw_poisson(r[a, i], rng)


@kernel
def run_held(held: Held) -> None:
    """`held` has the arguments of `run`."""
    run(*held.arguments)
