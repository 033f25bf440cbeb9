import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist


def extract_all_patches(image, patch_size, remove_mean):
    """Return every patch as a row, and its top row and left column."""
    image = np.atleast_3d(image).astype(float)
    if min(image.shape[:2]) < patch_size:
        return np.empty((0, image.shape[2] * patch_size**2)), np.empty((0, 2), int)
    windows = sliding_window_view(image, (patch_size, patch_size), axis=(0, 1))
    corners = np.array(list(np.ndindex(windows.shape[:2])))
    return (windows - remove_mean * windows.mean(axis=(3, 4), keepdims=True)).reshape(len(corners), -1), corners


def compute_all_distances(image, sources, patch_size=5, remove_mean=True, *, vicinity=0, radius=np.inf):
    """Return the distance from each patch to each source patch, infinite where excluded, and their positions."""
    queries, query_corners = extract_all_patches(image, patch_size, remove_mean)
    distances = []
    positions = []
    for source_index, source in enumerate(sources):
        candidates, corners = extract_all_patches(source, patch_size, remove_mean)
        block = cdist(queries, candidates, "sqeuclidean")
        centers = (query_corners + patch_size / 2) * np.divide(source.shape[:2], image.shape[:2]) - patch_size / 2
        block[cdist(centers, corners) > np.reshape(radius, (-1, 1))] = np.inf
        block[(source_index == 0) & (cdist(query_corners, corners, "chebyshev") < vicinity)] = np.inf
        distances.append(block)
        positions += [(source_index, *corner) for corner in corners.tolist()]
    return np.hstack(distances), positions
