"""What each generator computes, in NumPy and float64. Each takes the generator's inputs and its output's shape."""

import math

import numpy as np


def pad(image, amount):
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + [(amount, amount)] * 2, mode="edge")


def correlate(array, weights, axis):
    """Only where the weights fit wholly, so the result is shorter than the array."""
    return np.lib.stride_tricks.sliding_window_view(array, len(weights), axis) @ np.asarray(weights)


def separable(image, weights):
    return correlate(correlate(image, weights, -1), weights, -2)


def luma(rgb):
    return np.tensordot([0.299, 0.587, 0.114], rgb, 1)


def halve(image):
    """Coarse sample i weighs fine samples 2i - 1 to 2i + 2, repeating the edges."""
    for axis in (-1, -2):
        length = image.shape[axis]
        starts = np.arange(0, length, 2)
        taps = (np.take(image, starts + offset, axis, mode="clip") for offset in (-1, 0, 1, 2))
        image = sum(weight * tap for weight, tap in zip((1, 3, 3, 1), taps, strict=True)) / 8
    return image


def double(image, shape):
    for axis in (-1, -2):
        fine = np.arange(shape[axis])
        nearest, other = fine // 2, fine // 2 + np.where(fine % 2, 1, -1)
        image = 0.75 * np.take(image, nearest, axis, mode="clip") + 0.25 * np.take(image, other, axis, mode="clip")
    return image


def blur(image, shape, radius=1):
    weights = [math.comb(2 * radius, tap) for tap in range(2 * radius + 1)]
    result = pad(image.astype(np.int64), radius)
    for axis in (-1, -2):
        result = (correlate(result, weights, axis) + sum(weights) // 2) // sum(weights)
    return result


def unsharp(image, amount, shape, sigma=1.5):
    radius = math.ceil(2 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    gray = luma(image)
    detail = gray - separable(pad(gray, radius), weights / weights.sum())
    return np.floor(np.clip(image + amount * detail + 0.5, 0, 255))


def equalize(image, shape, strength=1.0):
    gray = (np.tensordot([77, 150, 29], image.astype(np.int64), 1) + 128) // 256
    cumulative = np.bincount(gray.ravel(), minlength=256).cumsum()
    equalized = (cumulative * 255 + gray.size // 2) // gray.size
    return np.clip(image + np.floor(strength * (equalized[gray] - gray) + 0.5), 0, 255)


def bilateral_grid(image, bins, shape, cell=8):
    margin = 4 * cell
    values = pad(image.astype(np.float64), margin)
    rows, columns = (np.indices(values.shape) + cell // 2) // cell
    planes = np.floor(values * bins + 0.5).astype(int) + 2
    grid = np.zeros((2, bins + 5, rows.max() + 1, columns.max() + 1))
    np.add.at(grid[0], (planes, rows, columns), values)
    np.add.at(grid[1], (planes, rows, columns), 1)
    for axis in (1, 2, 3):
        grid = correlate(grid, [1, 4, 6, 4, 1], axis)

    position = np.stack([image.astype(np.float64) * bins, *((np.indices(shape) + margin) / cell - 2)])
    total = 0
    for corner in np.ndindex(2, 2, 2):
        index = np.floor(position).astype(int) + np.reshape(corner, (3, 1, 1))
        total = total + np.prod(1 - abs(position - index), axis=0) * grid[:, *index]
    return total[0] / total[1]


def local_laplacian(image, samples, detail, contrast, shape, levels=8):
    margin = 3 << (levels - 1)  # Wider than anything reaches, and a whole number of the coarsest pixels.
    gray = pad(luma(image) / 65535, margin)
    steps = np.floor(gray * (samples - 1) * 256 + 0.5) / 256

    def gaussian_pyramid(level):
        pyramid = [level]
        while len(pyramid) < levels:
            pyramid.append(halve(pyramid[-1]))
        return pyramid

    guides = gaussian_pyramid(gray)
    bands = [np.zeros_like(guide) for guide in guides]
    for k in range(samples):
        reference, distance = k / (samples - 1), steps - k
        bump = detail * distance * np.exp(-0.5 * distance**2) / (samples - 1)
        remapped = gaussian_pyramid(reference + contrast * (gray - reference) + bump)
        for depth, level in enumerate(remapped):
            band = level - double(remapped[depth + 1], level.shape) if depth + 1 < levels else level
            bands[depth] += band * np.maximum(0, 1 - abs(guides[depth] * (samples - 1) - k))
    result = bands.pop()
    for band in reversed(bands):
        result = band + double(result, band.shape)
    gain = ((result + 0.01) / (gray + 0.01))[margin:-margin, margin:-margin]
    return np.floor(np.clip(image * gain + 0.5, 0, 65535))


def interpolate(image, shape, levels=10):
    def fill(level, remaining):
        if not remaining:
            return level
        total = 4 * halve(level)
        return level + (1 - level[3]) * double(fill(total / np.maximum(total[3], 1), remaining - 1), level.shape)

    alpha = image[3:].astype(np.float64)
    filled = fill(np.concatenate([image[:3] * alpha, alpha]), levels - 1)
    return filled[:3] / filled[3]


def harris(image, shape):
    gray = pad(luma(image), 2)
    dx = correlate(correlate(gray, [-1, 0, 1], -1), [1, 2, 1], -2) / 8
    dy = correlate(correlate(gray, [-1, 0, 1], -2), [1, 2, 1], -1) / 8
    xx, xy, yy = (separable(product, [1, 1, 1]) for product in (dx * dx, dx * dy, dy * dy))
    return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2


def nl_means(image, sigma, shape, patch_radius=3, search_radius=3):
    side = 2 * patch_radius + 1
    padded = pad(image.astype(np.float64), patch_radius + search_radius)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
    _, height, width = shape
    own = patches[:, search_radius:, search_radius:][:, :height, :width]
    total, weights = 0, 0
    for dy, dx in np.ndindex(2 * search_radius + 1, 2 * search_radius + 1):
        other = patches[:, dy : dy + height, dx : dx + width]
        weight = np.exp(-((own - other) ** 2).mean(axis=(0, 3, 4)) / sigma**2)
        total, weights = total + weight * other[..., patch_radius, patch_radius], weights + weight
    return total / weights


# The filters of Malvar, He and Cutler, in sixteenths.
GREEN_AT_COLOUR = np.array([[0, 0, -2, 0, 0], [0, 0, 4, 0, 0], [-2, 4, 8, 4, -2], [0, 0, 4, 0, 0], [0, 0, -2, 0, 0]])
COLOUR_IN_ROW = np.array([[0, 0, 1, 0, 0], [0, -2, 0, -2, 0], [-2, 8, 10, 8, -2], [0, -2, 0, -2, 0], [0, 0, 1, 0, 0]])
OPPOSITE_COLOUR = np.array([[0, 0, -3, 0, 0], [0, 4, 0, 4, 0], [-3, 0, 12, 0, -3], [0, 4, 0, 4, 0], [0, 0, -3, 0, 0]])


def camera(raw, matrix, black, gamma, shape):
    _, height, width = shape
    whole = raw[: height // 2 * 2, : width // 2 * 2].astype(np.int64)
    clean = np.zeros((whole.shape[0] + 8, whole.shape[1] + 8), np.int64)
    for row, column in np.ndindex(2, 2):
        plane = pad(whole[row::2, column::2], 3)
        neighbours = [plane[:-2, 1:-1], plane[2:, 1:-1], plane[1:-1, :-2], plane[1:-1, 2:]]
        clean[row::2, column::2] = np.minimum(plane[1:-1, 1:-1], np.max(neighbours, axis=0))

    windows = np.lib.stride_tricks.sliding_window_view(clean, (5, 5))[2 : 2 + height, 2 : 2 + width]
    filters = (GREEN_AT_COLOUR, COLOUR_IN_ROW, COLOUR_IN_ROW.T, OPPOSITE_COLOUR)
    green, in_row, in_column, opposite = ((np.tensordot(windows, weights, 2) + 8) // 16 for weights in filters)
    here = windows[..., 2, 2]
    rows, columns = np.indices((height, width))
    by_site = [(here, in_row, in_column, opposite), (green, here, here, green), (opposite, in_column, in_row, here)]
    rgb = [np.choose(rows % 2 * 2 + columns % 2, choices) for choices in by_site]
    corrected = np.clip(np.tensordot(np.round(matrix * 256), rgb, 1) // 256, 0, 1023)
    return np.floor(255 * (np.maximum(corrected - black, 0) / (1023 - black)) ** (1 / gamma) + 0.5)


def resize(image, scale, shape, lobes=3):
    def matrix(inputs, outputs):
        positions = np.arange(-64, inputs + 64)
        distance = (positions - ((np.arange(outputs)[:, None] + 0.5) / scale - 0.5)) * min(scale, 1)
        weights = np.where(abs(distance) < lobes, np.sinc(distance) * np.sinc(distance / lobes), 0)
        return weights / weights.sum(axis=1, keepdims=True) @ np.eye(inputs)[np.clip(positions, 0, inputs - 1)]

    resized = matrix(image.shape[1], shape[1]) @ image @ matrix(image.shape[2], shape[2]).T
    return np.floor(np.clip(resized + 0.5, 0, 255))


def iir_blur(image, alpha, shape):
    result = image.astype(np.float64)
    for axis in (1, 2):
        lines = np.moveaxis(result, axis, 0)
        for direction in (lines, lines[::-1]):
            for index in range(1, len(direction)):
                direction[index] += (1 - alpha) * (direction[index - 1] - direction[index])
    return result


def conv_layer(activations, weights, bias, shape):
    windows = np.lib.stride_tricks.sliding_window_view(activations.astype(np.float64), weights.shape[:2], (1, 2))
    return np.maximum(np.einsum("nhwiyx,yxio->nhwo", windows, weights, optimize=True) + bias, 0)


def matmul(a, b, shape):
    return a.astype(np.float64) @ b
