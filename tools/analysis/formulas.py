"""The definitions. Each gives None when something that it needs is unknown."""

from opd.shared.spec.site import Gpu


def per_gpu_second(tokens: float | None, seconds: float | None, gpus: int) -> float | None:
    return tokens / seconds / gpus if tokens is not None and seconds and gpus else None


def mfu(
    tokens_per_gpu_second: float | None, active_parameters: float | None, gpu: Gpu | None, flops: int = 6
) -> float | None:
    """Share of peak compute spent on the weights: `flops` per active parameter and token, 6 to train and 2 to score."""
    if tokens_per_gpu_second is None or active_parameters is None or gpu is None:
        return None
    return flops * active_parameters * tokens_per_gpu_second / gpu.peak_flops


def cost_usd(seconds: float | None, usd_per_hour: float | None) -> float | None:
    return None if seconds is None or usd_per_hour is None else seconds * usd_per_hour / 3600


def filtered_ratio(filtered: int | None, trained: int | None) -> float | None:
    return None if filtered is None or not trained else filtered / (filtered + trained)
