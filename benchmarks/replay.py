"""Replays a step that `runnel bench --tasks` recorded, as the scheduler would run it on more cores.

It leaves out memory bandwidth, the caches that cores do not share, and the overlap of a graph's branches.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# As in src/base/scheduler.cc.
LONGEST_SPIN_NS = 500_000
WAKES_AT_ONCE = 3


@dataclass(frozen=True)
class Costs:
    # From a loop's start until a spinning worker has a piece. The end of the loop takes as long to get back.
    handover_ns: float
    # The same for a worker that sleeps.
    wake_ns: float

    @property
    def line_ns(self) -> float:
        """A handover moves four cache lines between cores, one after another."""
        return self.handover_ns / 4


@dataclass
class Span:
    number: int
    ns: float
    # For a piece that does not follow its thread's last one.
    afresh_ns: float


@dataclass
class Loop:
    setup: Span
    pieces: list[list["Span | Loop"]] = field(default_factory=list)


Work = list[Span | Loop]


def parse(record: dict[str, Any]) -> Work:
    spans: Iterator[Span] = (
        Span(number, *times)
        for number, times in enumerate(zip(record["ns"], record["afresh_ns"], strict=True))
    )
    step: Work = [next(spans)]
    work = step
    enclosing: list[tuple[Work, Loop]] = []
    for event, span in zip(record["events"], spans, strict=True):
        if event == "(":
            enclosing.append((work, loop := Loop(span)))
            work.append(loop)
        elif event == "|":
            work = [span]
            enclosing[-1][1].pieces.append(work)
        else:
            work = enclosing.pop()[0]
            work.append(span)
    return step


class Replay:
    """One owner and its helpers. `ns_by_span` gets the time of each serial span and of each loop."""

    def __init__(self, cores: int, costs: Costs) -> None:
        self.cores = cores
        self.costs = costs
        self.spinning = cores - 1
        self.ns_by_span: Counter[int] = Counter()

    def run(self, work: Work, afresh: bool = False) -> float:
        total = 0.0
        for part in work:
            if isinstance(part, Span):
                number, ns = part.number, part.afresh_ns if afresh else part.ns
                if ns > LONGEST_SPIN_NS:
                    self.spinning = 0
            else:
                number, ns = part.setup.number, part.setup.ns + self._share(part.pieces)
            self.ns_by_span[number] = round(ns)
            total += ns
        return total

    def _arrival(self, helper: int) -> float:
        """Helpers count themselves in on one cache line, and each that wakes then wakes a few more."""
        asleep = helper - self.spinning
        rounds = math.ceil(math.log(asleep + 1, WAKES_AT_ONCE + 1)) if asleep > 0 else 0
        return max(self.costs.handover_ns + (helper - 1) * self.costs.line_ns, rounds * self.costs.wake_ns)

    def _share(self, pieces: list[Work]) -> float:
        threads = min(self.cores, len(pieces))
        count = len(pieces)
        shares = [
            deque(range(count * seat // threads, count * (seat + 1) // threads)) for seat in range(threads)
        ]
        # When a thread is free, its seat, and its last piece.
        free = [(self._arrival(seat) if seat else 0.0, seat, -2 if seat else -1) for seat in range(threads)]
        self.spinning = max(self.spinning, threads - 1)
        ends = [0.0] * threads
        for _ in pieces:
            now, seat, last = heapq.heappop(free)
            if shares[seat]:
                piece = shares[seat].popleft()
            else:
                piece = next(share for share in shares[seat:] + shares[:seat] if share).pop()
                now += 2 * self.costs.line_ns
            # The cores that have no piece of their own help with the loops inside the pieces.
            inside = Replay(self.cores // threads, self.costs)
            ends[seat] = now + inside.run(pieces[piece], afresh=piece != last + 1)
            heapq.heappush(free, (ends[seat], seat, piece))
        if threads == 1:
            return ends[0]
        # The helpers also count themselves out, one at a time.
        out = 0.0
        for end in sorted(ends[1:]):
            out = max(out, end) + self.costs.line_ns
        return max(ends[0], out + self.costs.handover_ns - self.costs.line_ns)
