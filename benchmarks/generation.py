"""Greedy generation through transformers' `generate`, under torch.compile and in eager mode."""

from benchmarks.measuring import interleaved, show, verdict
from twc.dialects.target.host import available_cores


def main() -> None:
    # The other sections need not wait for these imports.
    import torch

    from tests.models.generators import GENERATORS, TOKENS, eager_and_compiled

    rows: list[list[str]] = []
    for name in GENERATORS:
        for threads in sorted({1, available_cores()}):
            torch.compiler.reset()
            torch.set_num_threads(threads)
            eager, compiled = eager_and_compiled(name, threads=threads)
            if compiled() != eager():
                raise SystemExit(f"{name}: the tokens differ from eager mode's")
            ours, theirs = interleaved([compiled, eager], rounds=3)
            times = (f"{1000 * seconds / TOKENS:.1f}" for seconds in (ours, theirs))
            rows.append([name, str(threads), *times, verdict(ours / theirs, 1)])
    header = ["Model", "Threads", "twc ms a token", "Eager ms a token", "Ratio"]
    show(f"Generating {TOKENS} tokens under torch.compile", header, rows)
