"""The one compiled loop that plays every tape.

A tape has a row per instruction: its code, a count, the first cell to write, and for each of three
operands the first cell to read and then their strides. All cells lie in one float64 vector.
"""

# ruff: noqa: E701
import math
from enum import IntEnum

import numpy as np
from numba import njit

#: Named as PyTensor's Ops are. The third operand of `Dot` is the length of its vectors.
Code = IntEnum(
    "Code",
    "Dot Mul Add Sub TrueDiv Identity Neg Sqr Sqrt Reciprocal Abs Sign Pow Exp Expm1 Log Log1p "
    "Sigmoid Softplus Sinh Cosh Tanh ArcSinh Erf Erfc GammaLn Maximum Minimum Clip Switch "
    "LT LE GT GE EQ NEQ IsNan IsInf AND OR Invert",
)


@njit(error_model="numpy")
def _scalar(code: int, a: float, b: float, c: float) -> float:
    # fmt: off
    if code == Code.Sub: return a - b
    if code == Code.TrueDiv: return a / b
    if code == Code.Neg: return -a
    if code == Code.Sqr: return a * a
    if code == Code.Sqrt: return math.sqrt(a)
    if code == Code.Reciprocal: return 1 / a
    if code == Code.Abs: return abs(a)
    if code == Code.Sign: return np.sign(a)
    if code == Code.Pow: return a**b
    if code == Code.Exp: return math.exp(a)
    if code == Code.Expm1: return math.expm1(a)
    if code == Code.Log: return math.log(a)
    if code == Code.Log1p: return math.log1p(a)
    if code == Code.Sigmoid: return 1 / (1 + math.exp(-a))
    if code == Code.Softplus: return (a if a > 0 else 0.0) + math.log1p(math.exp(-abs(a)))
    if code == Code.Sinh: return math.sinh(a)
    if code == Code.Cosh: return math.cosh(a)
    if code == Code.Tanh: return math.tanh(a)
    if code == Code.ArcSinh: return math.asinh(a)
    if code == Code.Erf: return math.erf(a)
    if code == Code.Erfc: return math.erfc(a)
    if code == Code.GammaLn: return math.lgamma(a)
    if code == Code.Maximum: return a if a > b or a != a else b
    if code == Code.Minimum: return a if a < b or a != a else b
    if code == Code.Clip: return b if a < b else c if a > c else a
    if code == Code.Switch: return b if a != 0 else c
    if code == Code.LT: return a < b
    if code == Code.LE: return a <= b
    if code == Code.GT: return a > b
    if code == Code.GE: return a >= b
    if code == Code.EQ: return a == b
    if code == Code.NEQ: return a != b
    if code == Code.IsNan: return a != a
    if code == Code.IsInf: return abs(a) == math.inf
    if code == Code.AND: return a * b
    if code == Code.OR: return a + b > 0
    if code == Code.Invert: return 1 - a
    # fmt: on
    return a


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _dot(cells: np.ndarray, a: int, b: int, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += cells[a + i] * cells[b + i]
    return total


@njit(cache=True, error_model="numpy")
def play(tape: np.ndarray, cells: np.ndarray) -> None:
    """The tape is unsigned, which spares a test for negative indices; strides wrap around."""
    for row in range(len(tape)):
        code, count, out = np.int64(tape[row, 0]), tape[row, 1], tape[row, 2]
        a, b, c = tape[row, 3], tape[row, 4], tape[row, 5]
        by_a, by_b, by_c = tape[row, 6], tape[row, 7], tape[row, 8]
        # The commonest have loops of their own.
        if code == Code.Dot:
            for i in range(count):
                cells[out + i] = _dot(cells, a + i * by_a, b + i * by_b, c)
        elif code == Code.Mul:
            for i in range(count):
                cells[out + i] = cells[a + i * by_a] * cells[b + i * by_b]
        elif code == Code.Add:
            for i in range(count):
                cells[out + i] = cells[a + i * by_a] + cells[b + i * by_b]
        else:
            for i in range(count):
                cells[out + i] = _scalar(
                    code, cells[a + i * by_a], cells[b + i * by_b], cells[c + i * by_c]
                )
