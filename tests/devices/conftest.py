import pytest

from patchprior.backends.selection import get_device_backend


@pytest.fixture(params=["cpu:0", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """PyTorch's CPU device, which runs the Triton kernels if `TRITON_INTERPRET` is 1, and a GPU."""
    return request.param


@pytest.fixture
def backend(device):
    device_backend = get_device_backend(device)
    with device_backend.activate():
        yield device_backend
