"""What a row of the benchmark finds, and how contenders take turns at it."""

import statistics
from dataclasses import dataclass

ROWS = {}
"""By name, functions that take the seconds to spend on each contender and yield figures."""
OURS = "mcpgen"


@dataclass
class Figure:
    label: str
    unit: str
    values: dict[str, float]
    goal: float | None = None
    """The least advantage that meets the goal."""
    against: str | None = None
    """The contender that the goal names, if it is not the best one."""
    faults: list[str] | None = None
    """For a goal that is no ratio: what stands in its way."""
    floor: float | None = None
    """What the libraries alone give, with no protocol checks."""

    @property
    def advantage(self):
        """How many times better mcpgen did."""
        rivals = [value for name, value in self.values.items() if name != OURS and self.against in (None, name)]
        if not rivals or min(self.values.values()) <= 0:
            return None
        return self.values[OURS] / max(rivals) if self.unit.endswith("/s") else min(rivals) / self.values[OURS]

    @property
    def met(self):
        if self.faults is not None:
            return not self.faults
        return None if self.goal is None or self.advantage is None else self.advantage >= self.goal


def row(function):
    ROWS[function.__name__.replace("_", "-")] = function
    return function


def in_turns(contenders, measure, rounds, warm_up):
    """Each contender's median. They take turns, so that a slow spell of the machine falls on all alike."""
    samples = {name: [] for name in contenders}
    for _ in range(warm_up + rounds):
        for name, contender in contenders.items():
            try:
                samples[name].append(measure(contender))
            except RuntimeError as error:
                raise RuntimeError(f"{name}: {error}") from None
    return {name: statistics.median(values[warm_up:]) for name, values in samples.items()}
