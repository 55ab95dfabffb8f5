"""Times contestants by turns, so that a busy machine slows all alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

Name = TypeVar("Name")


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def by_turns(contestants: Mapping[Name, Callable[[], Any]], turns: int) -> list[dict[Name, float]]:
    """Returns each round's seconds."""

    def warm_seconds(turn: Callable[[], Any]) -> float:
        turn()  # Our steps give idle memory back, which the next contestant must first regain.
        return seconds(turn)

    return [{name: warm_seconds(turn) for name, turn in contestants.items()} for _ in range(turns)]


def median(rounds: Sequence[Mapping[Name, float]], name: Name) -> float:
    return statistics.median(times[name] for times in rounds)


def ratio(rounds: Sequence[Mapping[Name, float]], above: Name, below: Name) -> str:
    """Returns the median and the range of one contestant's time over another's."""
    ratios = [times[above] / times[below] for times in rounds]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
