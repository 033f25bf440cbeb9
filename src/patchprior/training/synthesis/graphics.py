"""Noise-free images that are unlike photographs. A network must neither erase them nor fail to denoise them.

Each renderer takes square RGB planes of a photograph in 0-255, and returns one or three planes of the same size.
"""

from pathlib import Path

import matplotlib
import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import scipy
from numpy.random import Generator

from patchprior._utils.typing import Array
from patchprior.backends.cpu.filters import blur_planes
from patchprior.image.color import to_gray
from patchprior.image.resampling import rescale_planes, resize_planes

CHARACTERS = [*"etaoinshrdlu" * 8, *" " * 30, *map(chr, range(33, 127))]
FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
FONT_NAMES = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "STIXGeneralItalic"


def render_graphic(photograph: Array, rng: Generator) -> Array:
    """Return RGB planes in 0-255 from a random renderer."""
    renderer = list(RENDERER_WEIGHTS)[rng.choice(len(RENDERER_WEIGHTS), p=_PROBABILITIES)]
    planes = renderer(photograph, rng)
    low = min(float(planes.min()), 0)
    planes = (planes - low) * (255 / max(float(planes.max()) - low, 255))
    return np.array(np.broadcast_to(planes, photograph.shape), np.float32)


def _colorize(coverage: Array, rng: Generator) -> Array:
    """Map a 0-1 plane to two colors: black and white, two grays, or any two."""
    candidates = np.array([0, 255]), np.array([rng.uniform(0, 90), rng.uniform(160, 255)]), rng.uniform(0, 255, (2, 3))
    background, foreground = rng.permutation(candidates[rng.integers(3)]).reshape(2, -1, 1, 1)
    return np.asarray(background + coverage * (foreground - background))


def _render_posterized(photograph: Array, rng: Generator) -> Array:
    supersampled = rescale_planes(blur_planes(photograph, rng.uniform(0.7, 4)), float(rng.choice([1, 2])))
    step = rng.uniform(30, 200)
    return resize_planes(np.rint(supersampled / step) * np.float32(step), photograph.shape[1:], "bilinear")


def _render_repetition(photograph: Array, rng: Generator) -> Array:
    period = rng.uniform(4, 32, 2)
    angle = rng.choice([0, rng.uniform(0, np.pi)])
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    coordinates = np.einsum("ab,byx->ayx", rotation, np.indices(photograph.shape[1:]))
    coordinates %= (period if angle else period.round())[:, None, None]
    planes = np.stack([scipy.ndimage.map_coordinates(plane, coordinates, order=1) for plane in photograph])
    return np.asarray(planes + rng.uniform(0, 3) * (planes - planes.mean()))


def _render_grating(photograph: Array, rng: Generator) -> Array:
    y, x = np.indices(photograph.shape[1:], np.float32) / photograph.shape[1]
    waves = np.zeros_like(x)
    for _ in range(rng.integers(1, 3)):
        angle = rng.uniform(0, np.pi)
        period = 2.5 * 12 ** rng.random()
        chirp = rng.choice([0, rng.normal(0, 0.2)])
        phase = (x * np.cos(angle) + y * np.sin(angle) + chirp * x * x) * 2 * np.pi * len(x) / period
        waves += np.tanh(rng.choice([0.7, 5]) * np.sin(phase))
    shading = photograph if rng.random() < 0.3 else blur_planes(photograph, 5) * rng.random()
    return np.asarray(shading + rng.uniform(8, 90) * waves)


def _render_checks(photograph: Array, rng: Generator) -> Array:
    """Render exactly periodic stripes, checks and plaids."""
    periods = rng.integers(2, 40, (2, 1, 1)) / rng.choice([1, 1, 2]) + 1
    y, x = np.indices(photograph.shape[1:])
    phases = 2 * np.pi * np.array([y, x + y * rng.integers(2)]) / periods + 0.3
    wave_y, wave_x = np.tanh(rng.choice([0.3, 50]) * np.sin(phases))
    waves = (wave_x, wave_y * wave_x, wave_y + wave_x, np.maximum(wave_y, wave_x))[rng.integers(4)]
    return _colorize(0.5 + waves / (np.abs(waves).max() or 1) * 0.5 * 0.15 ** rng.random(), rng)


def _render_page(photograph: Array, rng: Generator) -> Array:
    """Render text, and sometimes line art."""
    supersampling = int(rng.integers(1, 3))
    size = supersampling * photograph.shape[1]
    page = PIL.Image.new("L", (size, size))
    draw = PIL.ImageDraw.Draw(page)
    draw.fontmode = "1" if rng.random() < 0.25 else "L"
    for _ in range(rng.integers(25) if rng.random() < 0.3 else 0):
        box = np.sort(rng.integers(-size // 4, size, (2, 2)), 0).ravel().tolist()
        line_width = int(rng.integers(1, 5))
        draw.line(rng.integers(size, size=4).tolist(), 255, line_width)
        (draw.ellipse, draw.rectangle)[rng.integers(2)](box, None, 255, line_width)
    font_size = int(7 * 5 ** rng.random()) * supersampling
    font = PIL.ImageFont.truetype(FONT_DIRECTORY / f"{rng.choice(FONT_NAMES)}.ttf", font_size)
    for top in range(0, int(rng.integers(3 * size)), int(font_size * rng.uniform(1, 1.6)))[: size // font_size + 1]:
        draw.text((0, top), "".join(rng.choice(CHARACTERS, 3 * size // font_size)), 255, font)
    coverage = np.asarray(page.reduce(supersampling), np.float32) / 255
    return _colorize(coverage, rng) if rng.random() < 0.85 else photograph + coverage * (255 - photograph)


def _render_dither(photograph: Array, rng: Generator) -> Array:
    """Apply error diffusion, to black and white or to a palette."""
    image = PIL.Image.fromarray(photograph.clip(0, 255).astype(np.uint8).transpose(1, 2, 0))
    if rng.random() < 0.7:
        return _colorize(np.asarray(image.convert("1"), np.float32), rng)
    quantized = image.quantize(palette=image.quantize(int(rng.integers(4, 33))))
    return np.asarray(quantized.convert("RGB"), np.float32).transpose(2, 0, 1)


def _render_halftone(photograph: Array, rng: Generator) -> Array:
    y, x = np.indices(photograph.shape[1:])
    angle = rng.choice([0, np.pi / 4, rng.uniform(0, np.pi)])
    frequency = 2 * np.pi / rng.uniform(3, 10)
    phases = frequency * np.array([x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)])
    threshold = 0.5 + np.cos(phases).sum(0) / 4
    return _colorize(np.clip(0.5 + rng.choice([4, 1000]) * (to_gray(photograph) / 255 - threshold), 0, 1), rng)


def _render_matrix_code(photograph: Array, rng: Generator) -> Array:
    size = photograph.shape[1]
    module_indices = np.arange(size) // rng.choice([1, 1, 2, 3, 4, 6])
    return _colorize((rng.random((size, size)) < rng.uniform(0.4, 0.6))[module_indices][:, module_indices], rng)


def _render_particles(photograph: Array, rng: Generator) -> Array:
    """Render stars, beads or tracer particles, from sparse to overlapping."""
    psf_sigma = 0.6 * 6 ** rng.random() ** 2
    has_particle = rng.random(photograph.shape[1:]) < 10 ** rng.uniform(-3, -0.9) / psf_sigma**2
    flux = has_particle * rng.lognormal(np.log(700 * psf_sigma**2), rng.choice([0, 0.3, 1]), has_particle.shape)
    background = blur_planes(photograph, 5) * rng.choice([0, 0, 0.3])
    return np.asarray(np.minimum(blur_planes(flux[None].astype(np.float32), psf_sigma) + background, 255))


def _render_labels(photograph: Array, rng: Generator) -> Array:
    """Render a segmentation mask: Voronoi cells, or discs on a zero background."""
    is_background = rng.random(photograph.shape[1:]) > 10 ** rng.uniform(-3.7, -1.7)
    is_background[0, 0] = False
    distances, (rows, columns) = scipy.ndimage.distance_transform_edt(is_background, return_indices=True)
    colors = rng.uniform(0, 255, (rng.choice([1, 3]), *is_background.shape))
    return np.asarray(colors[:, rows, columns] * (distances < rng.choice([np.inf, rng.uniform(2, 14)])))


def _render_tissue(photograph: Array, rng: Generator) -> Array:
    """Render densely packed cells, by their membranes or their bodies. They fill the image, as noise would."""
    size = photograph.shape[1]
    spacing = 5 * 6 ** rng.random()
    grid = np.mgrid[0:size:spacing, 0:size:spacing].reshape(2, -1).T
    centers = grid + rng.normal(0, rng.uniform(0.2, 0.6) * spacing, grid.shape)
    distances, indices = scipy.spatial.KDTree(centers).query(np.indices((size, size)).reshape(2, -1).T, 2)
    membrane = np.exp(-np.square(np.diff(distances)[:, 0] / (spacing * rng.uniform(0.1, 0.35))))
    cell_brightness = rng.lognormal(0, rng.uniform(0.05, 0.5), len(centers))[indices[:, 0]]
    tissue = ((membrane if rng.random() < 0.6 else 1 - membrane) + rng.uniform(0, 0.5)) * cell_brightness
    blurred = blur_planes(tissue.reshape(1, size, size).astype(np.float32), rng.uniform(0.5, 0.7 + spacing / 15))
    return np.asarray(blurred * (60 + blur_planes(to_gray(photograph)[None], 4) * rng.random()))


def _render_defocused(photograph: Array, rng: Generator) -> Array:
    source_size = round(photograph.shape[1] / rng.uniform(1.3, 4))
    return resize_planes(np.ascontiguousarray(photograph[:, :source_size, :source_size]), photograph.shape[1:])


RENDERER_WEIGHTS = {
    _render_posterized: 2,
    _render_repetition: 3,
    _render_grating: 2,
    _render_checks: 5,
    _render_page: 6,
    _render_dither: 5,
    _render_halftone: 1,
    _render_matrix_code: 4,
    _render_particles: 3,
    _render_labels: 2,
    _render_tissue: 6,
    _render_defocused: 1,
}
_PROBABILITIES = np.array(list(RENDERER_WEIGHTS.values())) / sum(RENDERER_WEIGHTS.values())
