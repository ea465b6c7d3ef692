import pytensor
import pytest


@pytest.fixture(autouse=True)
def _interpreted(request):
    """Skip PyTensor's compilers, which take minutes. The slow tests use them."""
    if request.node.get_closest_marker("slow"):
        yield
        return
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
