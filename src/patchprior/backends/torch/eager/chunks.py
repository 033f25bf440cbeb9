"""The partitioning that bounds the size of temporary tensors."""

import torch

MAX_CPU_CHUNK_VALUES = 1 << 19
"""2 MiB of float32, which stays in the cache."""
MAX_ACCELERATOR_CHUNK_VALUES = 1 << 24
"""64 MiB of float32, which hides the launch overhead."""


def split_chunks(item_count: int, values_per_item: int, device: torch.device) -> list[slice]:
    """Return slices of `range(item_count)`, each of at least one item."""
    max_value_count = MAX_CPU_CHUNK_VALUES if device.type == "cpu" else MAX_ACCELERATOR_CHUNK_VALUES
    chunk_length = max(max_value_count // values_per_item, 1)
    return [slice(start, start + chunk_length) for start in range(0, item_count, chunk_length)]
