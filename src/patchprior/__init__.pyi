from .core.errors import FileError as FileError
from .core.errors import InputError as InputError
from .core.errors import PatchpriorError as PatchpriorError
from .deform.idealize import idealize as idealize
from .deform.idealize import idealize_rounds as idealize_rounds
from .deform.result import Idealization as Idealization
from .denoising.denoise import denoise as denoise
from .flow.estimate import optical_flow as optical_flow
from .flow.files import read_flow as read_flow
from .flow.files import write_flow as write_flow
from .flow.warping import warp as warp
from .imaging.noise import estimate_sigma as estimate_sigma
from .imaging.reading import read_image as read_image
from .imaging.resampling import pyramid as pyramid
from .imaging.resampling import rescale as rescale
from .imaging.writing import write_image as write_image
from .priors.base import Prior as Prior
from .priors.bm3d.prior import BM3D as BM3D
from .priors.cross_scale.penalty import cross_scale_penalty as cross_scale_penalty
from .priors.cross_scale.prior import CrossScale as CrossScale
from .priors.nlm.prior import NonLocalMeans as NonLocalMeans
from .priors.tv import TotalVariation as TotalVariation
from .search.index import Neighbors as Neighbors
from .search.index import PatchIndex as PatchIndex
from .search.nearest import nearest_patches as nearest_patches

__version__: str
