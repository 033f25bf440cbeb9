import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchprior._utils.tiling import map_tiles, plan_tiles


@given(
    shape=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    tile_size=st.integers(4, 16),
    halo=st.integers(0, 5),
    alignment=st.integers(1, 4),
)
def test_targets_partition_the_array_and_cores_select_them(shape, tile_size, halo, alignment):
    array = np.arange(np.prod(shape)).reshape(shape)
    write_counts = np.zeros(shape, int)
    for tile in plan_tiles(shape, tile_size, halo, alignment):
        write_counts[tile.target] += 1
        np.testing.assert_array_equal(array[tile.source][tile.core], array[tile.target])
        assert all(axis_slice.start % alignment == 0 for axis_slice in tile.source + tile.target)
    assert (write_counts == 1).all()


@pytest.mark.parametrize(("tile_size", "tile_count"), [(10, 24), ((5, 30, 13), 12)])
def test_tiled_filter_matches_untiled_filter(tile_size, tile_count, rng):
    volume = rng.random((20, 30, 39))

    def filter_tile(source):
        return ndimage.maximum_filter(volume[source], 5)

    assert len(plan_tiles(volume.shape, tile_size, 2)) == tile_count
    np.testing.assert_array_equal(map_tiles(filter_tile, volume.shape, tile_size, 2), filter_tile(...))
