"""The `hosted` sections: settings that only the hosted services use."""

from opd.shared.spec.fields import Strict


class HostedRecipe(Strict):
    pass


class HostedLayout(Strict):
    pass


class HostedSite(Strict):
    pass
