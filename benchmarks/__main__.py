import argparse

from benchmarks import avx2, run_time, scaling, simulation, start_up, threads
from benchmarks.cases import CASES

SECTIONS = {
    "run-time": run_time,
    "threads": threads,
    "avx2": avx2,
    "start-up": start_up,
    "scaling": scaling,
    "simulation": simulation,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time twc beside its peers.")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default all")
parser.add_argument(
    "--only", nargs="+", default=(), choices=CASES, metavar="NAME", help=f"of {', '.join(CASES)}"
)
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"there is no section {unknown.pop()}")
for section in arguments.sections or SECTIONS:
    SECTIONS[section].main(arguments.only)
