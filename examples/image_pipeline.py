"""An async image pipeline: blur, edges, contrast. Only the top function is decorated."""

import asyncio
import math
import os
import sys
import time

import numpy as np

from autopar import autopar, explain

# By default, calls run in CPython until a helper process has compiled them. This script times its
# first few calls, so it has the first one wait for the kernel.
os.environ.setdefault("AUTOPAR_COMPILE", "wait")


async def blur(image, sigma):
    """A 5 x 5 Gaussian blur, with the border pixels repeated outwards."""
    taps = np.exp(-0.5 * (np.arange(-2, 3) / sigma) ** 2)
    taps /= taps.sum()
    height, width = image.shape
    blurred = np.empty((height, width))
    for y in range(height):
        for x in range(width):
            total = 0.0
            for i in range(5):
                row = min(max(y + i - 2, 0), height - 1)
                for j in range(5):
                    column = min(max(x + j - 2, 0), width - 1)
                    total += taps[i] * taps[j] * image[row, column]
            blurred[y, x] = total
    return blurred


async def find_edges(image):
    """The length of the gradient, by central differences."""
    height, width = image.shape
    edges = np.zeros((height, width))
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            across = image[y, x + 1] - image[y, x - 1]
            down = image[y + 1, x] - image[y - 1, x]
            edges[y, x] = math.sqrt(across * across + down * down)
    return edges


async def stretch_contrast(image):
    """Spreads the levels over 0 to 1 and lifts the dark ones."""
    darkest, brightest = image.min(), image.max()
    return np.sqrt((image - darkest) / (brightest - darkest))


@autopar
async def pipeline(image):
    blurred = await blur(image, 1.2)
    edges = await find_edges(blurred)
    return await stretch_contrast(edges)


def noisy_rings(height, width):
    y, x = np.ogrid[:height, :width]
    rings = np.hypot(y - height / 2, x - width / 2) // 24 % 2
    return rings + np.random.default_rng(0).normal(0.0, 0.1, (height, width))


async def timed(function, image):
    start = time.perf_counter()
    result = await function(image)
    return result, time.perf_counter() - start


async def main():
    image = noisy_rings(300, 400)
    expected, plain_seconds = await timed(pipeline.__wrapped__, image)
    runs = [await timed(pipeline, image) for _ in range(5)]
    first_seconds, *later_seconds = (seconds for _, seconds in runs)
    same = all(np.array_equal(result, expected) for result, _ in runs)
    parallel = any(region["parallel"] for region in explain(pipeline).to_dict()["regions"])

    print(f"plain Python:  {plain_seconds * 1e3:.1f} ms")
    print(f"first call:    {first_seconds * 1e3:.1f} ms (compiles, or loads from the cache)")
    print(f"later calls:   {min(later_seconds) * 1e3:.1f} ms")
    print(f"speed-up:      {plain_seconds / min(later_seconds):.1f}x")
    print(f"same result:   {'yes' if same else 'NO'}")
    print(f"several cores: {'yes' if parallel else 'no'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
