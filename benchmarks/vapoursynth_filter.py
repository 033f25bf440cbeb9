"""Running a VapourSynth filter on an array."""

import numpy as np
import vapoursynth

vapoursynth.core.num_threads = 1


def make_vapoursynth_call(image, apply):
    """Return a call that filters a new frame of `image`, which is grayscale in 0-255."""
    height, width = image.shape
    blank_clip = vapoursynth.core.std.BlankClip(width=width, height=height, format=vapoursynth.GRAYS, length=10**6)
    frame = blank_clip.get_frame(0).copy()
    np.asarray(frame[0])[:] = image / 255
    clip = apply(blank_clip.std.ModifyFrame(blank_clip, lambda n, f: frame))
    frame_indices = iter(range(len(clip)))
    return lambda: np.asarray(clip.get_frame(next(frame_indices))[0]) * 255
