"""An index of patches that is built once and queried many times."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers, map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import EMPTY_ENTRY, unpack_entries
from patchprior.backends.cpu.search.radius_search import compute_removed_means, search_within_radius
from patchprior.image.arrays import as_image_list
from patchprior.patches.searcher import NeighborSearcher, split_queries
from patchprior.patches.validation import PATCH_SIZE_RANGE, normalize_search_image

MAX_NEIGHBORS = 1000
_MAX_NEIGHBORS_PER_BLOCK = 1 << 21


class Neighbors(NamedTuple):
    """The `k` nearest neighbors of each query patch, nearest first.

    Attributes
    ----------
    ssd : ndarray
        Shape ``(rows, columns, k)``: sums of squared differences, in the units of the image.
    positions : ndarray
        Shape ``(rows, columns, k, 3)``: each neighbor's source index, top row and left column.

    Examples
    --------
    >>> ssd, positions = patchprior.nearest_patches(np.eye(16), k=2)
    >>> ssd.shape, positions.shape
    ((12, 12, 2), (12, 12, 2, 3))
    """

    ssd: NDArray[np.float32]
    positions: NDArray[np.int32]


class PatchIndex:
    """A reusable nearest-neighbor index over all the patches of one or more images.

    Parameters
    ----------
    source : array_like or iterable of array_like
        Images in the same units. Those smaller than a patch are ignored.
    patch_size : int
        Patch height and width in pixels, from 3 to 12.
    remove_mean : bool
        Subtract each channel's patch mean before comparing.
    exact : bool
        If false, the search is several times faster and the index size is bounded; distances are slightly larger.
    workers : int, optional
        Maximum number of threads. The default is the CPU count.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((16, 16))
    >>> index = patchprior.PatchIndex(image)
    >>> len(index)
    144
    >>> index.query(image[3:8, 6:11]).positions.tolist()
    [[[[0, 3, 6]]]]
    """

    def __init__(
        self,
        source: ArrayLike | Iterable[ArrayLike],
        patch_size: int = 5,
        remove_mean: bool = True,
        exact: bool = True,
        *,
        workers: int | None = None,
    ) -> None:
        validate_integer("patch_size", patch_size, *PATCH_SIZE_RANGE)
        images = as_image_list(source)
        if not images:
            raise InputError("source is empty; pass at least one image")
        self._reference_image = normalize_search_image(images[0], None, "source 0")
        remaining_planes = [
            normalize_search_image(image, self._reference_image, f"source {index}").planes
            for index, image in enumerate(images[1:], 1)
        ]
        self._atlas = PatchAtlas([self._reference_image.planes, *remaining_planes], patch_size, remove_mean)
        self._searcher = NeighborSearcher(self._atlas, exact)
        self._workers = workers
        if len(self) == 0:
            raise InputError(f"every source is smaller than patch_size={patch_size}; use a smaller patch_size")

    def __len__(self) -> int:
        return self._searcher.patch_count

    def query(
        self,
        image: ArrayLike | None = None,
        k: int = 1,
        *,
        radius: ArrayLike | None = None,
        vicinity: int | None = None,
    ) -> Neighbors:
        """Return the `k` nearest patches to each patch of `image`.

        Parameters
        ----------
        image : array_like, optional
            The query image. The default is the first source, excluding each patch's `vicinity`.
        k : int
            Number of neighbors, from 1 to 1000.
        radius : float or array_like, optional
            Search radius in pixels: a scalar, or one value for each patch. A radius search is always exact.
        vicinity : int, optional
            Without `image`, candidates at a smaller Chebyshev distance, in pixels, are excluded. The default is the
            patch size, which excludes overlapping patches; 1 excludes only the query patch.

        Returns
        -------
        Neighbors
            Distances and positions, nearest first.
        """
        queries = self._build_query_atlas(image, k)
        shape = *queries.grid_shapes[0], k
        neighbors = Neighbors(np.empty(shape, np.float32), np.empty((*shape, 3), np.int32))
        for rows, block in self._generate_blocks(queries, k, radius, self._resolve_vicinity(image, vicinity)):
            neighbors.ssd[rows], neighbors.positions[rows] = block
        return neighbors

    def stream(
        self,
        image: ArrayLike | None = None,
        k: int = 1,
        *,
        radius: ArrayLike | None = None,
        vicinity: int | None = None,
    ) -> Iterator[tuple[slice, Neighbors]]:
        """Yield the result of `query` in blocks of about 30 MB, each with the rows of patches that it covers."""
        return self._generate_blocks(
            self._build_query_atlas(image, k), k, radius, self._resolve_vicinity(image, vicinity)
        )

    def _build_query_atlas(self, image: ArrayLike | None, k: int) -> PatchAtlas:
        """Validate `image` and `k`, and return the query patches."""
        validate_integer("k", k, 1, MAX_NEIGHBORS)
        if k > len(self):
            raise InputError(f"k={k} exceeds the {len(self)} patches of source; reduce k or add sources")
        normalized = (
            self._reference_image if image is None else normalize_search_image(image, self._reference_image, "image")
        )
        patch_size = self._atlas.patch_size
        if min(normalized.planes.shape[1:]) < patch_size:
            raise InputError(f"image of shape {normalized.image.shape} is smaller than patch_size={patch_size}")
        return PatchAtlas([normalized.planes], patch_size, self._atlas.remove_mean)

    def _resolve_vicinity(self, image: ArrayLike | None, vicinity: int | None) -> int:
        """Return the exclusion distance, which is 0 for a separate query `image`."""
        if image is not None and vicinity is not None:
            raise InputError(
                f"vicinity={vicinity} applies only when the query image is the first source; omit vicinity"
            )
        vicinity = self._atlas.patch_size if vicinity is None else vicinity
        validate_integer("vicinity", vicinity, 0)
        return int(vicinity) if image is None else 0

    @cached_property
    def _patch_means(self) -> Array:
        return compute_removed_means(self._atlas)

    def _generate_blocks(
        self, queries: PatchAtlas, k: int, radius: ArrayLike | None, vicinity: int
    ) -> Iterator[tuple[slice, Neighbors]]:
        row_count, width = queries.grid_shapes[0].tolist()
        radii = None if radius is None else _broadcast_radius(radius, (row_count, width))
        for top, bottom in split_range(row_count, max(_MAX_NEIGHBORS_PER_BLOCK // (width * k), 1)):
            query_indices = queries.compute_grid_indices(np.arange(top, bottom), np.arange(width)).ravel()
            with limit_workers(self._workers):
                entries = self._find_neighbors(
                    queries, query_indices, None if radii is None else radii[top:bottom].flatten(), k, vicinity
                )
            if missing_count := np.count_nonzero(entries == EMPTY_ENTRY, axis=1).max():
                advice = "reduce k" if radius is None else "reduce k or increase radius"
                raise InputError(f"k={k} exceeds the {k - missing_count} candidates of some query patches; {advice}")
            distances, neighbor_indices = unpack_entries(entries.reshape(-1, width, k))
            ssd = distances * np.float32(self._reference_image.scale) * np.float32(self._reference_image.scale)
            yield slice(top, bottom), Neighbors(ssd, self._atlas.indices_to_positions(neighbor_indices))

    def _find_neighbors(
        self, queries: PatchAtlas, query_indices: Array, radii: Array | None, k: int, vicinity: int
    ) -> Array:
        """Return each query's heap entries, nearest first."""
        if radii is None:
            return self._searcher.find_neighbors(queries, query_indices, k, vicinity)
        means = self._patch_means  # Fill the cache before the worker threads start.
        entries = map_parallel(
            lambda batch: search_within_radius(
                self._atlas, means, queries, query_indices[batch], radii[batch], k, vicinity
            ),
            split_queries(queries, len(query_indices), k),
        )
        return np.sort(np.concatenate(entries))


def _broadcast_radius(radius: ArrayLike, shape: tuple[int, int]) -> Array:
    """Validate `radius`, and return one value for each query patch."""
    radii = np.asarray(radius, float)
    if radii.shape not in ((), shape) or not (radii >= 0).all():
        raise InputError(f"radius must be non-negative, and a scalar or of shape {shape}; got shape {radii.shape}")
    return np.broadcast_to(radii, shape)
