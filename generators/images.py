"""What the image pipelines share: variables, estimates, luma, tunables and a few loop shapes."""

import forgeline as fl

x, y, c = fl.Var("x"), fl.Var("y"), fl.Var("c")
xo, xi, yo, yi = fl.Var("xo"), fl.Var("xi"), fl.Var("yo"), fl.Var("yi")

GUARD = fl.TailStrategy.GuardWithIf
TYPICAL_SIZE = (1536, 2560)


def estimate(images: list[fl.ImageParam | fl.Func], *extents: int) -> None:
    for image in images:
        image.set_estimates([(0, extent) for extent in extents])


def luma(rgb: fl.Func | fl.ImageParam) -> fl.Expr:
    """The Rec. 601 brightness of the pixel at (x, y), as a float on the scale of its channels."""
    red, green, blue = (fl.f32(rgb[x, y, channel]) for channel in range(3))
    return fl.f32(0.299) * red + fl.f32(0.587) * green + fl.f32(0.114) * blue


def power_of_two(name: str, default: int, low: int, high: int) -> int:
    """A tunable: `forgeline tune` searches from `low` to `high`, and a param file may set it."""
    return int(fl.register_tunable(name, fl.PowerOfTwoFragment(low, high, default)))


def integer(name: str, default: int, low: int, high: int) -> int:
    return int(fl.register_tunable(name, fl.IntegerFragment(low, high, default)))


def strip_rows(default: int = 32) -> int:
    """Taller strips would repeat less work at their edges, but leave too few tasks for a large machine."""
    return power_of_two("strip_rows", default, 8, 64)


def vectors(default: int = 1, name: str = "vectors") -> int:
    """How many vectors a loop does in each turn. More of them hide each other's latency, until registers run out."""
    return power_of_two(name, default, 1, 4)


def patch_size(columns: int, rows: int) -> tuple[int, int]:
    """The pixels of one GPU thread."""
    return power_of_two("thread_columns", columns, 1, 4), power_of_two("thread_rows", rows, 1, 8)


def block_size(width: int = 32, height: int = 8) -> tuple[int, int]:
    """The threads of one GPU block."""
    return power_of_two("block_width", width, 16, 128), power_of_two("block_height", height, 2, 8)


def channels_innermost(image: fl.Func, count: int = 3) -> fl.Func:
    """Compute all channels of a pixel together, so that they share work."""
    return image.bound(c, 0, count).reorder(c, x, y).unroll(c)


def parallel_strips(image: fl.Func, rows: int, lanes: int) -> fl.Func:
    """A task for each strip `yo` of rows `yi`, in vectors. Any size of image will do."""
    return image.split(y, yo, yi, rows, GUARD).parallel(yo).vectorize(x, lanes, GUARD)


def gpu_pixels(image: fl.Func, width: int = 32, height: int = 8) -> fl.Func:
    """A block (xo, yo) for each tile and a thread (xi, yi) for each pixel. Any size of image will do."""
    return image.gpu_tile(x, y, xo, yo, xi, yi, width, height, GUARD)


def gpu_patches(image: fl.Func, columns: int, rows: int, width: int = 32, height: int = 4) -> fl.Func:
    """As `gpu_pixels`, but each thread computes a patch, unrolled. The image must be no smaller than a patch."""
    if columns == rows == 1:
        return gpu_pixels(image, width, height)
    column, row = fl.Var("column"), fl.Var("row")
    return gpu_pixels(image.tile(x, y, column, row, columns, rows).unroll(column).unroll(row), width, height)


def in_registers(stage: fl.Func, consumer: fl.Func) -> fl.Func:
    """Have each thread of `consumer` compute, once, the values of `stage` that it needs."""
    return stage.compute_at(consumer, xi).unroll(x).unroll(y)


def in_shared_memory(stage: fl.Func, consumer: fl.Func, size: tuple[int, int], threads: tuple[int, int]) -> fl.Func:
    """Have the threads of each block of `consumer` compute, together, the tile of `stage` that the block needs."""
    stage.compute_at(consumer, xo).bound_extent(x, size[0]).bound_extent(y, size[1])
    return stage.tile(x, y, xo, yo, xi, yi, *threads, GUARD).reorder(xo, yo, xi, yi).gpu_threads(xi, yi)
