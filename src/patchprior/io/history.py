"""The operations that an output records."""

from patchprior.image.data import ImageData


def format_history(image_data: ImageData) -> list[str]:
    """Return one line of printable ASCII for each operation."""
    return [" ".join(str(entry).split()).encode("ascii", "backslashreplace").decode() for entry in image_data.history]
