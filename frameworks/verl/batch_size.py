"""verl logs no count of samples. Its mean lengths and its total of tokens give the count back."""

import itertools
import math
import re
from collections.abc import Mapping

from opd.frameworks.common.logs import number, rounding, whole

_MEANS = ("prompt_length/mean", "response_length/mean")
_SHARES = ("prompt_length/clip_ratio", "response_length/clip_ratio")
_FLOAT32 = 3e-7
"""The relative error of a mean that torch took."""
_PADDING = (2, 128)
"""The tokens of a sample that pads a batch, before 0.9.1 and from then on. The total has them, and the means do not."""
_MOST_SAMPLES = 2**20


def is_rounded(data: Mapping[str, object]) -> bool:
    """Until 0.4 the console gave three decimals. Only such a format ends a number in a needless 0."""
    return any(isinstance(value, str) and re.fullmatch(r"-?\d+\.\d+0", value) for value in data.values())


def _generated(data: Mapping[str, object]) -> float | None:
    """Response tokens, with one for each sample that pads."""
    seconds, each_ms = number(data.get("timing_s/gen")), number(data.get("timing_per_token_ms/gen"))
    return 1000 * seconds / each_ms if seconds and each_ms else None


def batch_size(data: Mapping[str, object]) -> tuple[int | None, int | None]:
    """Samples and tokens, without padding. A count is given only when no other fits the figures."""
    total, rounded = whole(data.get("perf/total_num_tokens")), is_rounded(data)
    may_be_padded = any(key.startswith("training/off_policy/") for key in data)  # the trainer that pads logs these
    unknown = (None, None if may_be_padded else total or None)
    prompt, response = (number(data.get(key)) for key in _MEANS)
    if not (total and prompt and response) or min(total, prompt, response) < 0:
        return unknown
    means = {key: value for key in (*_MEANS, *_SHARES) if (value := number(data.get(key))) is not None}
    error = {key: _FLOAT32 * value + (rounding(data[key]) if rounded else 0) for key, value in means.items()}
    length, length_error = prompt + response, sum(error[key] for key in _MEANS)
    most = round(min(total / length, _MOST_SAMPLES + 1))
    if not 0 < most <= _MOST_SAMPLES or 2 * most * length_error >= length:
        return unknown

    def fits(samples: int, tokens: int) -> bool:
        if abs(samples * length - tokens) > samples * length_error:
            return False
        return all(abs(math.remainder(samples * (mean % 1), 1)) <= samples * error[key] for key, mean in means.items())

    if fits(most, total):
        return most, total
    generated, found = _generated(data), {}
    for samples, size in itertools.product(range(1, 1 if rounded else most + 1), _PADDING):
        pads = round((total - samples * length) / size)
        if generated is None:
            is_likely = pads < samples
        else:
            is_likely = abs(generated - pads - samples * response) < 2 + samples * length_error
        if pads > 0 and is_likely and fits(samples, total - pads * size):
            found[samples] = total - pads * size
    if not found and not may_be_padded and abs(most * length - total) <= 0.5 + most * length_error:
        return most, total  # another tool has rounded the means
    return found.popitem() if len(found) == 1 else unknown
