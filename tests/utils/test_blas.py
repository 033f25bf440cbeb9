from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from patchprior._utils import blas


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with ThreadPoolExecutor(1) as pool:  # Only the thread that set a limit can change it, until that thread ends.
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    blas._reset_shared_limit()  # Other tests may have loaded more libraries.
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


@pytest.mark.usefixtures("two_blas_threads")
def test_thread_count_is_restored_by_another_thread_than_the_one_that_limited_it():
    first_block = blas.limit_blas_threads()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first_block.__enter__).result()
        with blas.limit_blas_threads():
            pool.submit(first_block.__exit__, None, None, None).result()
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}
