"""What a benchmark has to ask of one model, whichever engines come to answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from opd.shared.engines.responder import Reply
from opd.shared.summaries import Summary
from opd.tools.evaluation.dispatch import Asked, Results, dispatch
from opd.tools.evaluation.meter import Hardware, Meter
from opd.tools.evaluation.schedule import Job, Schedule
from opd.tools.report.terminal import progress


@dataclass
class Work(Generic[Asked]):
    title: str
    folder: Path
    total: int
    done: int
    """Of the `total` samples."""
    schedule: Schedule
    ask: Callable[[Asked, Job], Sequence[Reply]]
    store: Callable[[Results, Meter], None]
    conclude: Callable[[], tuple[Summary, str]]
    """Once the schedule is over: writes the summary, and gives it with its figures in a few words."""
    is_teacher: bool = False

    @property
    def note(self) -> str:
        return f"{self.schedule.failures} failed requests" if self.schedule.failures else ""

    def save(self, results: Results, meter: Meter) -> None:
        if results:
            self.store(results, meter)
            self.done += sum(len(job.samples) for job, _ in results)

    def carry_out(self, engines: Sequence[Asked], hardware: Hardware, on_tick: Callable[[], object]) -> Summary:
        """On engines that are up, and are its own from first to last."""
        for each in engines:
            self.schedule.add_engine(each.slots)
        with progress(self.title, self.total) as report:
            if not self.schedule.is_over:
                meter = Meter(self.folder, hardware, self.is_teacher)

                def tick() -> None:
                    meter.tick()
                    report(self.done, self.note)
                    on_tick()

                try:
                    dispatch(self.schedule, engines, self.ask, lambda results: self.save(results, meter), tick)
                finally:
                    meter.save()
            summary, figures = self.conclude()
            report(self.done, figures)
        return summary
