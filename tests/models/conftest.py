import pytest
from planted import two_genres

from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.pools import PoolSettings, with_pools


@pytest.fixture(scope="module")
def encoded():
    return EncodedState.fit(two_genres())


@pytest.fixture(scope="module")
def dataset(encoded):
    return with_pools(encoded.dataset(), PoolSettings())
