"""Profiles kerngrad's kernels with Nsight Compute, and prints a line for each launch."""

import argparse
import csv
import io
import subprocess
import sys
from collections.abc import Sequence

METRICS = {
    "µs": "gpu__time_duration.sum",
    "registers": "launch__registers_per_thread",
    "warps": "sm__warps_active.avg.per_cycle_active",
    "instructions": "smsp__inst_executed.sum",
    "issue%": "smsp__issue_active.avg.pct_of_peak_sustained_elapsed",
    "L1%": "l1tex__throughput.avg.pct_of_peak_sustained_elapsed",
    "L2%": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "atomic%": "lts__d_atomic_input_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "DRAM%": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "atomic sectors": "lts__t_sectors_op_red.sum",
}


def launch_once(names: Sequence[str]) -> None:
    import torch

    import measure
    from differentiated import Differentiated

    for name in names:
        work, forward, seed = measure.prepare(name, full=True)
        ours = Differentiated(work, seed, {})
        ours.backward()
        tuned = measure.tuned(work, seed) if work.tuned else None
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            forward()
            ours.record_and_backward()
            if tuned:
                tuned()
            torch.cuda.synchronize()


def profile(names: Sequence[str]) -> None:
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--profile-from-start", "off", "--metrics", ",".join(METRICS.values())]
    output = subprocess.check_output([*command, sys.executable, __file__, "--child", *names])
    table = output.decode()
    _units, *rows = csv.DictReader(io.StringIO(table[table.index('"ID"') :]))
    print(f"{'kernel':32}", *(f"{title:>9}" for title in METRICS))
    for row in rows:
        values = [float(row[metric].replace(",", "")) for metric in METRICS.values()]
        values[0] /= 1000
        print(f"{row['Kernel Name'][:32]:32}", *(f"{value:9.4g}" for value in values))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help="workloads of baselines.py")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (launch_once if arguments.child else profile)(arguments.names)
