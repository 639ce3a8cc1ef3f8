import pytest
from web_site import Site


@pytest.fixture(scope="module")
def site(engine_broker, tmp_path_factory):
    """One worker for all of a file's tests that do it no harm. Each keeps to its own channels."""
    with Site(engine_broker, tmp_path_factory.mktemp("web"), policy="thompson") as running:
        yield running


@pytest.fixture(scope="module")
def locked_site(engine_broker, tmp_path_factory):
    with Site(
        engine_broker, tmp_path_factory.mktemp("web"), role="decide", http_token="s3cret:key"
    ) as running:
        yield running
