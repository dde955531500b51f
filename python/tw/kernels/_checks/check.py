"""Runs a kernel of the catalog in the simulator, and judges it."""

from dataclasses import dataclass

from tw.kernels._checks.cases import PATHS, Problem, product_case, random_case
from tw.kernels._errors import Fault
from tw_kernels.shipped.catalog import entry


@dataclass
class Verdict:
    name: str
    cases: int = 0
    bank_conflicts: int = 0
    global_transactions: int = 0
    failure: str | None = None


def check(name: str, seed: int = 0, shape: tuple[int, int, int] | None = None) -> Verdict:
    """Take each path of the kernel once, or else multiply in one shape, if it is a product."""
    checked, verdict = entry(name), Verdict(name)
    if shape and checked.a:
        cases = [product_case(checked, Problem(*shape), seed)]
    else:
        cases = [random_case(checked, seed * PATHS + path) for path in range(PATHS)]
    for case in cases:
        verdict.cases += 1
        try:
            report = case.simulate()
        except Fault as fault:
            verdict.failure = f"on {case.description}: {fault}"
            break
        verdict.bank_conflicts += report.bank_conflicts
        verdict.global_transactions += report.global_transactions
        if wrong := case.wrong():
            verdict.failure = wrong
            break
    return verdict
