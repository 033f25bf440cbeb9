"""Separation of a denoiser's geometric change from its isotropic smoothing.

A flow can imitate smoothing only by widening edges, which hides the prior's geometry. So the change is regressed
locally on isotropic blurs of the image, and only the residual drives the flow.
"""

from patchprior.backends.protocol import Backend

# All values were tuned on training images of BSD300, and on the coral of the original paper.
BASIS_SIGMAS = 0.8, 1.7, 3.6
"""In pixels: the Gaussian blurs whose combinations count as isotropic smoothing."""
RIDGE = 0.001
"""Relative to the diagonal of the Gram matrix."""
REGRESSOR_FLOOR = 0.5
"""In 8-bit intensity units: the RMS regressor below which its coefficient tends to 0."""
SHARPNESS_FEEDBACK_GAIN = 1.0
"""The amount of unsharp masking for each unit of relative deficit in local detail. It is negative for an excess."""
DETAIL_FLOOR = 1.4
"""In 8-bit intensity units: the RMS detail below which the feedback tends to 0."""
# The windows are Gaussian sigmas in pixels of the quarter-resolution grid.
REGRESSION_WINDOW_SIGMA = 2.0
COEFFICIENT_SMOOTHING_SIGMA = 1.0
SHARPNESS_WINDOW_SIGMA = 2.0


class SmoothingRemover[Buffer]:
    """Turns denoised images into flow targets that keep the local sharpness of `original`."""

    def __init__(self, backend: Backend[Buffer], original: Buffer, intensity_unit: float, step_gain: float) -> None:
        self._step_gain = step_gain
        self._backend = backend
        self._intensity_unit = intensity_unit
        self._shape = backend.get_shape(original)
        moments = self._compute_moments(original, self._compute_basis(original), original)
        self._detail_energy_source = backend.upload_warp_source(backend.download(self._compute_detail_energy(moments)))
        self._zero_flow = backend.create_constant([0, 0], *backend.get_shape(moments)[1:])

    def compute_target(self, image: Buffer, denoised: Buffer, flow: Buffer) -> Buffer:
        """Return `image` plus `step_gain` times the part of `denoised - image` that smoothing does not explain.

        `image` is the original warped by `flow`.
        """
        backend = self._backend
        blurred = self._compute_basis(image)
        moments = self._compute_moments(image, blurred, denoised)
        coefficients = backend.solve_regression(moments, RIDGE, (REGRESSOR_FLOOR * self._intensity_unit) ** 2)
        backend.add_energy_feedback(
            coefficients,
            self._compute_detail_energy(moments),
            self._warp_original_detail_energy(flow),
            SHARPNESS_FEEDBACK_GAIN,
            (DETAIL_FLOOR * self._intensity_unit) ** 2,
        )
        coefficients = backend.blur(coefficients, COEFFICIENT_SMOOTHING_SIGMA)
        _, height, width = self._shape
        coefficients = backend.upsample_2x(coefficients, (height + 1) // 2, (width + 1) // 2, gain=1.0)
        coefficients = backend.upsample_2x(coefficients, height, width, gain=1.0)
        return backend.apply_regression_residual(image, blurred, denoised, coefficients, self._step_gain)

    def _warp_original_detail_energy(self, flow: Buffer) -> Buffer:
        backend = self._backend
        coarse_flow = backend.downsample_2x(backend.downsample_2x(flow))
        backend.scale_flow_update(coarse_flow, self._zero_flow, 1 / 4, None)
        return backend.warp(self._detail_energy_source, coarse_flow)

    def _compute_basis(self, image: Buffer) -> list[Buffer]:
        return [self._backend.blur(image, sigma) for sigma in BASIS_SIGMAS]

    def _compute_moments(self, image: Buffer, blurred: list[Buffer], denoised: Buffer) -> Buffer:
        """Return the windowed moments at a quarter of the resolution."""
        moments = self._backend.compute_regression_moments(image, blurred, denoised)
        return self._backend.blur(self._backend.downsample_2x(moments), REGRESSION_WINDOW_SIGMA)

    def _compute_detail_energy(self, moments: Buffer) -> Buffer:
        """Return the local mean square of the finest regressor, which is the first moment."""
        return self._backend.blur(self._backend.slice_channels(moments, 0, self._shape[0]), SHARPNESS_WINDOW_SIGMA)
