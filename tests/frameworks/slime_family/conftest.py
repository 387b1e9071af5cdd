import pytest

from support.slime_family import FRAMEWORKS, open_checkout


@pytest.fixture(scope="session", params=FRAMEWORKS)
def checkout(request):
    with open_checkout(request.param) as opened:
        yield opened
