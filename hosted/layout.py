"""The part of a layout that describes a hosted service."""

from opd.shared.errors import BadInput
from opd.shared.spec.hosted import HostedLayout
from opd.shared.spec.spec import Spec


def hosted_layout(spec: Spec) -> HostedLayout:
    if spec.layout.hosted is None:
        raise BadInput(
            f"{spec.framework} is a hosted service, so it cannot run on layout {spec.layout.name}. "
            "Use layout serverless, or dedicated with fireworks."
        )
    return spec.layout.hosted
