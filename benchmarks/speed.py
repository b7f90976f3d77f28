"""Time bayesimpute beside its peers, in one run. `python benchmarks/speed.py --help`.

Our time runs from a DataFrame to 20 completed DataFrames, warm, at the defaults, with the audit. The
workloads and the peers' drivers come from ../shared/bench. Each of our runs has a process of its own,
so that its peak memory can be read.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from threadpoolctl import threadpool_limits

import bayesimpute as bi

sys.path.append(str(Path(__file__).resolve().parents[2] / "shared" / "bench"))

import peers
from workloads import WORKLOADS

# For each workload, the models to time and the peers to time them against.
CONTESTS = {
    "small": (["normal", "default"], ["norm", "pystatistics"]),
    "normal": (["normal", "default"], ["norm", "pystatistics", "mice"]),
    "skewed": (["default"], ["pystatistics"]),
    "mixed": (["default", "chain"], ["Amelia", "mice"]),
    "wide": (["normal", "default"], ["pystatistics"]),
    "tall": (["normal", "default"], ["norm", "pystatistics"]),
    "dropout": (["normal", "default"], ["norm", "pystatistics"]),
}
MODELS = {"normal": bi.MultivariateNormal(), "default": None, "chain": bi.RegressionChain()}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def ours(workload, model, seed):
    bi.impute(WORKLOADS["small"](0), m=1, progress=False)
    bi.impute(WORKLOADS["mixed"](0).iloc[:400, :14], MODELS[model], m=1, progress=False)
    bare, table = peak_megabytes(), WORKLOADS[workload](seed)
    wall, cpu = time.perf_counter(), time.process_time()
    imp = bi.impute(table, MODELS[model], m=20, seed=seed, progress=False)
    for _ in imp:
        pass
    return time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes() - bare, imp.converged


def theirs(peer, table):
    """Slow peers make fewer imputations, scaled to 20. `norm` pays for its EM start once, so it makes all."""
    m = 20 if peer == "norm" or table.size < 10_000 else 1 if peer == "mice" or table.size > 1e6 else 4
    with threadpool_limits(1):
        return peers.seconds(peer, table, m)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(CONTESTS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    peers.seconds("pystatistics", WORKLOADS["small"](0), 1)
    print("| Workload | Model | Wall s | CPU s | Peak MB | Converged | Peer's seconds (its time over ours) |")
    print("|---|---|--:|--:|--:|---|---|")
    for workload in options.workloads:
        models, rivals = CONTESTS[workload]
        times = {peer: theirs(peer, WORKLOADS[workload](options.seed)) for peer in rivals}
        for model in models:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                wall, cpu, memory, converged = process.submit(ours, workload, model, options.seed).result()
            ratios = ", ".join(f"{peer} {seconds:.3g} ({seconds / wall:.1f})" for peer, seconds in times.items())
            print(
                f"| {workload} | {model} | {wall:.3g} | {cpu:.3g} | {memory:.0f} | {converged} | {ratios} |", flush=True
            )


if __name__ == "__main__":
    main()
