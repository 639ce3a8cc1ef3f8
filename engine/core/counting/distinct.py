"""Counts distinct customers in fixed memory, to within about 0.4%: HyperLogLog, with the estimator of Ertl (2017).

Each of a customer's decisions gives the same register the same number, and a register keeps its largest. So neither
order nor repeats change the count.
"""

import numpy as np
from numpy.typing import NDArray

from engine.core.arrays import Hashes

REGISTERS = 1 << 16


def rarity(hashes: Hashes) -> NDArray[np.int32]:
    """One more than each hash's leading zeros."""
    exponents: NDArray[np.int32] = np.frexp(hashes.astype(np.float64))[1]
    return np.maximum(65 - exponents, 1)


def estimate(registers: NDArray[np.uint8]) -> int:
    empty, *counts = np.bincount(registers).tolist()
    if not counts:
        return 0
    share = empty / REGISTERS
    for_empty = share + sum(share ** (2**k) * 2 ** (k - 1) for k in range(1, 40))
    for_others = sum(count / 2**k for k, count in enumerate(counts, 1))
    return round(float(REGISTERS**2 / (2 * np.log(2)) / (REGISTERS * for_empty + for_others)))
