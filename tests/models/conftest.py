import pytest

from tests.models.oracle import interpreted


@pytest.fixture(autouse=True)
def _interpreted(request):
    """Only the slow tests use PyTensor's compilers."""
    if request.node.get_closest_marker("slow"):
        yield
        return
    with interpreted():
        yield
