"""Generate the figures of the README and the manual that no benchmark generates."""

import io
from pathlib import Path

import PIL.Image
from skimage import data

import patchprior
from patchprior.priors.registry import LEARNED_PRIORS, PRIORS
from patchprior.visualization.learned_weights import plot_learned_weights
from patchprior.visualization.rendering import compose_side_by_side
from patchprior.visualization.report import encode_figure

OUTPUT_DIRECTORY = Path(__file__).with_name("images")
PHOTOGRAPH_PATH = OUTPUT_DIRECTORY / "fish.png"  # A crop of KADID-10k's reference image I28, Pixabay License.
GALLERY_ROW_SLICES = slice(0, 5), slice(5, 9), slice(9, None)
NOISY_CROP = slice(300, 460), slice(380, 620)


def stack_vertically(rows):
    """Return a left-aligned vertical montage of `rows`."""
    montage = PIL.Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), "white")
    top = 0
    for row in rows:
        montage.paste(row, (0, top))
        top += row.height
    return montage


def render_shadows(image):
    """Return `image` at twice its size and three times its brightness."""
    return PIL.Image.fromarray(image.repeat(2, 0).repeat(2, 1).clip(0, 85) * 3)


def render_idealizations(image):
    """Return `image` and its idealization by each prior, keyed by caption."""
    arrays = {"original": image} | {name: patchprior.idealize(image, name).image for name in PRIORS}
    return {name: PIL.Image.fromarray(array) for name, array in arrays.items()}


photograph_panels = render_idealizations(patchprior.read_image(PHOTOGRAPH_PATH))
probe_panels = render_idealizations(patchprior.probe("curves", photograph_panels["original"].width))
gallery_rows = [
    compose_side_by_side(dict(list(panels.items())[row_slice]))
    for panels in (photograph_panels, probe_panels)
    for row_slice in GALLERY_ROW_SLICES
]
stack_vertically(gallery_rows).save(OUTPUT_DIRECTORY / "gallery.jpg", quality=88)

readme_panels = {name: photograph_panels[name] for name in ("original", "tv", "foe", "bm3d")}
compose_side_by_side(readme_panels).save(OUTPUT_DIRECTORY / "opening.jpg", quality=92)

noisy = data.hubble_deep_field()[NOISY_CROP]  # NASA, public domain.
denoising_panels = {"Hubble eXtreme Deep Field": noisy, "denoise": patchprior.denoise(noisy)}
compose_side_by_side({name: render_shadows(image) for name, image in denoising_panels.items()}).save(
    OUTPUT_DIRECTORY / "denoising.jpg", quality=90
)

weight_plots = [
    PIL.Image.open(io.BytesIO(encode_figure(plot_learned_weights(prior_class())))).reduce(2)
    for prior_class in LEARNED_PRIORS.values()
]
stack_vertically(weight_plots).quantize(64).save(OUTPUT_DIRECTORY / "learned.png", optimize=True)
