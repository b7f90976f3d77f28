"""CPU seconds for 20 imputations by chained equations, beside pystatistics, the fastest such peer.

Run `python benchmarks/chained_speed.py [WORKLOAD ...]` with OMP_NUM_THREADS=1. The workloads and the peer's
driver come from ../shared/bench.
"""

import sys
import time
from pathlib import Path

import bayesimpute as bi

sys.path.append(str(Path(__file__).resolve().parents[2] / "shared" / "bench"))

import peers
from workloads import WORKLOADS


def seconds(table):
    start = time.process_time()
    list(bi.fill(table, "pmm", m=20, seed=1))
    return time.process_time() - start


if __name__ == "__main__":
    seconds(warm_up := WORKLOADS["small"](0))
    peers.seconds("pystatistics", warm_up, 1)
    print("| Workload | Rows × columns | bayesimpute | pystatistics | Ratio |\n|---|---|--:|--:|--:|")
    for name in sys.argv[1:] or WORKLOADS:
        table = WORKLOADS[name](0)
        # The peer's imputations are independent runs, so two of them give its time for 20.
        ours, theirs = seconds(table), peers.seconds("pystatistics", table, 20 if name == "small" else 2)
        print(f"| {name} | {len(table):,} × {table.shape[1]} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f} |")
