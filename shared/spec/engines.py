"""The site's `benchmark` section: which engine evaluates models, and on how many GPUs."""

from opd.shared.spec.fields import Count, Strict


class BenchmarkEngines(Strict):
    gpus: Count | None = None
    """What a benchmark job asks for. A whole node when not given."""
