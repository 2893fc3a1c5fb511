"""The work of the benchmark `study`. It has a module to itself, so that a worker imports nothing else to do it."""

import time


def compute(steps: int, seed: int) -> dict[str, float]:
    """Do the same amount of computing whatever the seed, and give the seconds that it took."""
    began = time.perf_counter()
    total = sum(step * 101 % 7 for step in range(steps))
    return {"total": total + seed, "seconds": time.perf_counter() - began}
