import io

import numpy as np
import PIL.Image
import pytest
from skimage import data

from patchprior.backends.noise_map import CHANNEL_ENTRIES
from patchprior.noise.model import ChannelNoise, NoiseModel
from patchprior.noise.prediction import predict_noise_map
from patchprior.training.synthesis.graphics import RENDERER_WEIGHTS

torch = pytest.importorskip("torch")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def photograph():
    return data.astronaut()[60:156, 170:266].transpose(2, 0, 1).astype(np.float32)


@pytest.mark.parametrize("renderer", RENDERER_WEIGHTS, ids=lambda renderer: renderer.__name__)
def test_renderer_returns_finite_varying_planes(renderer, photograph, rng):
    graphics = [np.broadcast_to(renderer(photograph, rng), photograph.shape) for _ in range(4)]

    assert np.isfinite(graphics).all()
    assert np.std(graphics, axis=(2, 3)).max() > 5


def test_batch_labels_exactly_the_replaced_pixels(photograph):
    from patchprior.training.synthesis.batches import BatchSynthesizer
    from patchprior.training.synthesis.crops import CropBank

    batch = BatchSynthesizer(CropBank([photograph], 48, 0, CPU), 96, 32, CPU).draw_batch()

    assert batch.is_impulse.any()
    assert (batch.corrupted != batch.noisy)[batch.is_impulse].all()
    is_gray = batch.is_color.flatten() == 0
    assert torch.equal(batch.corrupted[is_gray, 0], batch.corrupted[is_gray, 2])
    camera_noise_sigmas = (batch.noisy - batch.clean)[:36].std((1, 2, 3))
    assert 2 / 255 < camera_noise_sigmas.median() < 20 / 255


def test_simulated_jpeg_error_equals_pillow_error(photograph):
    from patchprior.training.synthesis.jpeg import JpegCodec
    from patchprior.training.synthesis.sampler import BatchSampler

    gray = photograph[1].astype(np.uint8)
    buffer = io.BytesIO()
    PIL.Image.fromarray(gray).save(buffer, "JPEG", quality=50)
    expected_error = np.std(np.asarray(PIL.Image.open(buffer), float) - gray)

    compressed = JpegCodec(BatchSampler(1, 96, CPU)).encode_image(
        torch.tensor(gray / np.float32(255)).expand(1, 3, -1, -1), 1, 1, 1
    )

    assert np.std(255 * compressed[0, 1].numpy() - gray) == pytest.approx(expected_error, rel=0.03)


@pytest.mark.parametrize("channel_sigmas", [(0.1, 0.1, 0.1), (0.05, 0.1, 0.2), (0.1,)])
def test_predicted_noise_map_equals_measured_map(channel_sigmas, rng):
    from patchprior.training.blind import NoiseMeter

    white = rng.normal(size=(len(channel_sigmas), 384, 384))
    noise = (white + np.roll(white, 1, 2)) / 2**0.5 * np.array(channel_sigmas)[:, None, None]
    model = NoiseModel([ChannelNoise(read_noise=sigma, correlation=[[1, 0.5]]) for sigma in channel_sigmas])

    measured = NoiseMeter(384)(torch.tensor(noise, dtype=torch.float32).expand(1, 3, -1, -1))[0].numpy()
    predicted = predict_noise_map(noise.astype(np.float32), model)

    np.testing.assert_allclose(predicted[:, 0, 0], np.sqrt(np.square(measured).mean((1, 2))), rtol=0.1, atol=1e-4)
    assert predicted[CHANNEL_ENTRIES.start, 0, 0] == pytest.approx(channel_sigmas[0], rel=0.02)
