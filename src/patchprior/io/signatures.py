"""Recognition of the formats that no fixed prefix identifies."""

from pathlib import Path

from patchprior.io.compression import read_decompressed_header

RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".erf", ".iiq", ".kdc", ".mef", ".mos", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
_RAW_SIGNATURES = b"FUJIFILMCCD-RAW", b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"\0MRM", b"FOVb", b"II\x1a\0\0\0HEAPCCDR"
CLASSIC_TIFF_SIGNATURES = b"II*\0", b"MM\0*"
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}


def is_camera_raw(path: Path, header: bytes) -> bool:
    """Return whether a file is camera raw. Most such formats are TIFF files, which only their suffix distinguishes."""
    if header.startswith(CLASSIC_TIFF_SIGNATURES):
        return path.suffix.lower() in (".dng", *RAW_SUFFIXES)
    return header.startswith(_RAW_SIGNATURES) or b"crx " in _list_brands(header)


def is_avif(_: Path, header: bytes) -> bool:
    """Return whether a file declares an AVIF brand."""
    return bool(_list_brands(header) & {b"avif", b"avis"})


def is_heif(_: Path, header: bytes) -> bool:
    """Return whether a file declares a HEIF brand. AVIF files do too."""
    return bool(_list_brands(header) & _HEIF_BRANDS)


def has_tone_map(header: bytes) -> bool:
    """Return whether a HEIF or AVIF file declares an ISO 21496-1 gain map."""
    return b"tmap" in _list_brands(header)


def is_webp(_: Path, header: bytes) -> bool:
    """Return whether a file is a RIFF container of WebP data."""
    return header.startswith(b"RIFF") and header.startswith(b"WEBP", 8)


def is_fits(path: Path, header: bytes) -> bool:
    """Return whether a file is FITS, with or without gzip."""
    return read_decompressed_header(path, header).startswith(b"SIMPLE")


def is_mrc(path: Path, header: bytes) -> bool:
    """Return whether a file has the MAP field of MRC2014, with or without gzip."""
    return read_decompressed_header(path, header).startswith((b"MAP ", b"MAP\0"), 208)


def is_nifti(path: Path, header: bytes) -> bool:
    """Return whether a file is single-file NIfTI-1 or NIfTI-2, with or without gzip."""
    header = read_decompressed_header(path, header)
    return header.startswith(b"n+1\0", 344) or header.startswith(b"n+2\0\r\n", 4)


def is_nd2(path: Path, header: bytes) -> bool:
    """Return whether a file is ND2. Before version 2 it was JPEG 2000, which only the suffix distinguishes."""
    return header.startswith(b"\xda\xce\xbe\x0a") or (header.startswith(b"jP  ", 4) and path.suffix.lower() == ".nd2")


def is_lif(_: Path, header: bytes) -> bool:
    """Return whether a file starts with a LIF block of UTF-16 XML."""
    return header.startswith(b"\x70\0\0\0") and header.startswith("<LMSDataContainer".encode("utf-16-le"), 13)


def is_zarr_store(path: Path) -> bool:
    """Return whether `path` is the directory of a Zarr group or array."""
    return any((path / name).is_file() for name in (".zgroup", ".zarray", "zarr.json"))


def _list_brands(header: bytes) -> set[bytes]:
    """Return the major and compatible brands of an ISO base media file."""
    end = min(int.from_bytes(header[:4]), len(header)) if header.startswith(b"ftyp", 4) else 0
    return {header[offset : offset + 4] for offset in range(8, end, 4)}
