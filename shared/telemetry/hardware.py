"""What an attempt's GPUs and hosts did between two moments."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from opd.shared.spec.layout import SHARED, UNUSED
from opd.shared.telemetry.capture import NODES
from opd.shared.telemetry.readings import MAX_UNKNOWN_SHARE, Accrual, gaps, highest, readings

_SENSORS = ("use", "power_w", "memory_gb")


class _Sensor:
    """Each reading holds from the one before it. The first reaches back one interval, as the driver's means do."""

    def __init__(self, times: np.ndarray, values: np.ndarray, interval_s: float) -> None:
        known = ~np.isnan(values)
        self._times, self._values = times[known], values[known]
        moments = np.concatenate([self._times[:1] - interval_s if known.any() else [0.0], self._times])
        seconds = np.diff(moments) * ~gaps(moments, interval_s)
        self._accrued = Accrual.of_steps(moments, np.column_stack([seconds, seconds * self._values]))

    def coverage(self, start: float, end: float) -> float:
        return float(self._accrued.between(start, end)[0]) / (end - start) if end > start else 0.0

    def mean(self, start: float, end: float) -> float | None:
        seconds, area = self._accrued.between(start, end)
        return float(area / seconds) if seconds >= (1 - MAX_UNKNOWN_SHARE) * (end - start) > 0 else None

    def peak(self, start: float, end: float) -> float | None:
        return highest(self._times, self._values, start, end) if self.mean(start, end) is not None else None


def _all_known(values: list[float | None]) -> list[float]:
    return [] if None in values else [value for value in values if value is not None]


class Hardware:
    def __init__(self, captures: Path, paid_gpus: int, whole_nodes: bool) -> None:
        """Without `whole_nodes`, only the first `paid_gpus` and those with a role are the run's."""
        self._paid_gpus = paid_gpus
        self._hosts: list[_Sensor] = []
        self._roles: dict[str, list[dict[str, _Sensor]]] = defaultdict(list)
        self.gpu_names: set[str] = set()
        for path in sorted((captures / NODES).glob("*.jsonl")):
            self._read(path, whole_nodes)

    def _read(self, path: Path, whole_nodes: bool) -> None:
        host, gpus, latest, interval_s = [], defaultdict(list), {}, 0.0
        for row in readings(path):
            interval_s = row.get("interval_s", interval_s)
            host.append((row["t"], row.get("host_memory_gb")))
            for gpu in row.get("gpus", ()):
                gpus[gpu["gpu"]].append((row["t"], *map(gpu.get, _SENSORS)))
                latest[gpu["gpu"]] = gpu  # a placement that was discovered later was true from the start
        if host:
            times, memory = np.array(host, float).T
            self._hosts.append(_Sensor(times, memory, interval_s))
        for index, gpu in latest.items():
            if role := gpu.get("role") or (UNUSED if whole_nodes else SHARED if index < self._paid_gpus else None):
                times, *columns = np.array(gpus[index], float).T
                sensors = {name: _Sensor(times, each, interval_s) for name, each in zip(_SENSORS, columns, strict=True)}
                self._roles[role].append(sensors)
                self.gpu_names.add(gpu["name"])

    def _every(self, sensor: str) -> list[_Sensor]:
        return [gpu[sensor] for gpus in self._roles.values() for gpu in gpus]

    def coverage(self, start: float, end: float) -> float | None:
        """That of the GPU that was read least. None when no GPU was captured."""
        found = [sensor.coverage(start, end) for sensor in self._every("memory_gb")]
        if not found:
            return None
        return round(min(found), 4) if len(found) >= self._paid_gpus else 0.0

    def mean_by_role(self, sensor: str, start: float, end: float) -> dict[str, float] | None:
        """Per GPU."""
        found = {role: _all_known([gpu[sensor].mean(start, end) for gpu in own]) for role, own in self._roles.items()}
        return {role: sum(values) / len(values) for role, values in found.items() if values} or None

    def peak_by_role(self, sensor: str, start: float, end: float) -> dict[str, float] | None:
        """Of the role's fullest GPU."""
        found = {role: _all_known([gpu[sensor].peak(start, end) for gpu in own]) for role, own in self._roles.items()}
        return {role: max(values) for role, values in found.items() if values} or None

    def energy_kwh(self, start: float, end: float) -> float | None:
        """Of all the GPUs that are paid for, so it is unknown while one of them is."""
        watts = _all_known([sensor.mean(start, end) for sensor in self._every("power_w")])
        return sum(watts) * (end - start) / 3.6e6 if len(watts) >= max(1, self._paid_gpus) else None

    def host_memory_gb(self, start: float, end: float) -> float | None:
        """The peak of the fullest node."""
        return max(_all_known([host.peak(start, end) for host in self._hosts]), default=None)
