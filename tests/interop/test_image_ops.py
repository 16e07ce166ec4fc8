"""Image files, filters, colours and boxes give stock TensorFlow's answers."""

import struct
import zlib
from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from op_cases import FLOATS, Case, bad, check, sample

IMAGES = sample((2, 5, 7, 3))


def pixels(*shape, dtype=np.uint8):
    return sample(shape, dtype, 0, np.iinfo(dtype).max + 1)


def file(content):
    return np.array(content, object)


def png(kind, depth, clear=b"", interlaced=False):
    """An 8 by 8 image of noise, in any of PNG's pixel formats."""
    bits = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind]
    passes = [(1, 1), (1, 1), (2, 1), (2, 2), (4, 2), (4, 4), (8, 4)] if interlaced else [(8, 8)]
    rows = b"".join(b"\0" + row.tobytes() for w, h in passes for row in pixels(h, (w * bits + 7) // 8))
    chunks = [b"IHDR" + struct.pack(">2I5B", 8, 8, depth, kind, 0, 0, interlaced)]
    chunks += [b"PLTE" + pixels(2**depth, 3).tobytes()] if kind == 3 else []
    chunks += [b"tRNS" + clear] if clear else []
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def gif(*frames):
    """Frames are (left, top, width, height, clear colour, interlaced). Every LZW code is one byte."""
    content = b"GIF89a" + struct.pack("<2H3B", 6, 9, 0x86, 0, 0) + pixels(128, 3).tobytes()
    for *window, clear, interlaced in frames:
        codes = b"\x80" + (pixels(window[2] * window[3]) % 5).tobytes() + b"\x81"
        content += b"" if clear is None else b"\x21\xf9\x04\x01\0\0" + bytes([clear, 0])
        content += b"," + struct.pack("<4H3B", *window, 0x40 * interlaced, 7, len(codes)) + codes + b"\0"
    return content + b";"


def bmp(channels, height):
    rows = pixels(abs(height), (5 * channels + 3) // 4 * 4).tobytes()
    return b"BM" + struct.pack("<4I2i2H24x", 54 + len(rows), 0, 54, 40, 5, height, 1, 8 * channels) + rows


def jpeg_files():
    styles = [{}, {"progressive": True}, {"chroma_downsampling": False, "optimize_size": True, "quality": 30}]
    for channels, style in product((1, 3), styles):
        yield Case("EncodeJpeg", pixels(37, 50, channels), **style)
        jpeg = file(tf.io.encode_jpeg(pixels(37, 50, channels), **style).numpy())
        yield from (
            Case("DecodeJpeg", jpeg, channels=n, ratio=r) for n, r in [(0, 1), (1, 2), (3, 4), (0, 8)]
        )
        yield Case("DecodeJpeg", jpeg, fancy_upscaling=False, dct_method="INTEGER_ACCURATE")
        yield from (
            Case("DecodeAndCropJpeg", jpeg, w) for w in ([0, 0, 37, 50], [17, 19, 9, 13], [36, 0, 1, 2])
        )
        yield Case("ExtractJpegShape", jpeg, output_type=tf.int64)
    yield Case(
        "EncodeJpeg", pixels(3, 3, 3), format="rgb", density_unit="cm", x_density=7, xmp_metadata="<x/>"
    )
    yield Case("EncodeJpegVariableQuality", pixels(90, 90, 3), 60)
    whole = tf.io.encode_jpeg(pixels(64, 16, 1)).numpy()
    yield from (Case("DecodeJpeg", file(whole + b"more")), bad("DecodeJpeg", file(whole[:-200])))
    yield Case("DecodeJpeg", file(whole[:-200]), acceptable_fraction=0.5)
    yield from (bad(op, file(whole[:50])) for op in ("DecodeJpeg", "ExtractJpegShape"))
    yield from (
        bad("DecodeJpeg", file(whole), **a) for a in ({"ratio": 3}, {"channels": 4}, {"dct_method": "x"})
    )
    yield from (
        bad("DecodeAndCropJpeg", file(whole), w) for w in ([0, 0, 0, 1], [-1, 0, 2, 2], [0, 9, 1, 8], [1])
    )
    yield from (bad("EncodeJpeg", pixels(2, 2, 2)), bad("EncodeJpeg", pixels(2, 2, 3), format="grayscale"))
    yield bad("EncodeJpegVariableQuality", pixels(2, 2, 3), 101)


def png_files():
    formats = [
        (0, 1),
        (0, 4),
        (0, 8),
        (0, 16),
        (2, 8),
        (2, 16),
        (3, 2),
        (3, 8),
        (4, 8),
        (4, 16),
        (6, 8),
        (6, 16),
    ]
    formats += [(0, 2, b"\0\1"), (3, 2, b"\x10\x20"), (2, 8, bytes(6)), (2, 8, b"", True), (0, 2, b"", True)]
    for kind, channels, dtype in product(formats, (0, 1, 3, 4), (tf.uint8, tf.uint16)):
        yield Case("DecodePng", file(png(*kind)), channels=channels, dtype=dtype)
    for channels, dtype in product((1, 2, 3, 4), (np.uint8, np.uint16)):
        yield Case("EncodePng", pixels(6, 5, channels, dtype=dtype), compression=channels)
    yield from (Case("EncodePng", pixels(2, 1, 4, 4, 3)), bad("EncodePng", pixels(2, 2, 5)))
    yield from (bad("DecodePng", file(png(2, 8)[:end])) for end in (20, 100))


def other_files():
    still = gif((0, 0, 6, 9, None, True))
    moving = gif(
        (0, 0, 6, 9, 1, False), (1, 2, 3, 4, None, False), (0, 0, 6, 9, 2, False), (4, 7, 5, 5, 0, False)
    )
    jpeg = tf.io.encode_jpeg(pixels(8, 8, 3)).numpy()
    for content in map(file, (still, jpeg, png(2, 8), png(2, 16))):
        yield from (Case(op, content) for op in ("DecodeJpeg", "DecodePng", "DecodeGif"))
        yield from (Case("DecodeImage", content, dtype=dtype) for dtype in (tf.uint8, tf.uint16, tf.float32))
        yield bad("DecodeBmp", content)
    yield from (Case("DecodeGif", file(moving)), Case("DecodeImage", file(moving), expand_animations=False))
    yield from (bad("DecodePng", file(moving)), bad("DecodeImage", file(still), channels=1))
    for stored, height, channels in product((1, 3, 4), (3, -3), (0, 3, 4)):
        yield Case("DecodeBmp", file(bmp(stored, height)), channels=channels)
    yield from (Case("DecodeImage", file(bmp(3, 2)), dtype=tf.float32), bad("DecodePng", file(bmp(3, 2))))
    yield from (
        bad("DecodeImage", file(x)) for x in (b"", b"text", b"BM", bmp(2, 2), bmp(3, 2)[:-1], still[:99])
    )


def filters():
    sizes = [5, 7], [1, 1], [3, 4], [10, 21], [8, 3]
    for grid, size in product([{}, {"align_corners": True}, {"half_pixel_centers": True}], sizes):
        yield Case("ResizeBicubic", IMAGES, size, **grid)
        yield Case("ResizeBicubicGrad", sample((2, *size, 3)), IMAGES, **grid)
        yield Case("ResizeArea", IMAGES, size, align_corners="align_corners" in grid)
    kernels = [
        "lanczos1",
        "lanczos3",
        "lanczos5",
        "gaussian",
        "box",
        "triangle",
        "keyscubic",
        "MitchellCubic",
    ]
    for kernel, antialias, scale in product(kernels, (True, False), ([0.5, 1.7], [1.0, 0.3])):
        attrs = {"kernel_type": kernel, "antialias": antialias, "tolerance": 1e-4}
        yield Case("ScaleAndTranslate", IMAGES, [4, 9], scale, [0.5, -1.2], **attrs)
        yield Case("ScaleAndTranslateGrad", sample((2, 4, 9, 3)), IMAGES, scale, [0.5, -1.2], **attrs)
    for op in ("ResizeBicubic", "ResizeArea"):
        yield from (Case(op, pixels(1, 3, 3, 1), [4, 5], tolerance=1e-4), Case(op, IMAGES[:0], [2, 2]))
        yield from (bad(op, IMAGES, [0, 1]), bad(op, IMAGES[0], [1, 1]))
    yield Case("ResizeArea", IMAGES[:, :1], [3, 4], align_corners=True)
    yield bad("ScaleAndTranslate", IMAGES, [4, 9], [1.0, -1.0], [0.0, 0.0])
    yield bad("ScaleAndTranslate", IMAGES, [4, 9], [1.0, 1.0], [0.0, 0.0], kernel_type="sinc")


def projections():
    transforms = [[0.9, 0.4, -9.337, -0.3, 1.1, 6.2, 0.01, 0.02], [2.3, 0, 1.2, 0, -3.1, 0.3, -0.25, 0]]
    for blend, fill in product(("NEAREST", "BILINEAR"), ("CONSTANT", "REFLECT", "WRAP", "NEAREST")):
        attrs = {"interpolation": blend, "fill_mode": fill, "tolerance": 1e-4}
        yield Case("ImageProjectiveTransformV2", IMAGES, transforms[:1], [9, 12], **attrs)
        for images in (IMAGES, IMAGES[:, :1].astype(np.float64), pixels(2, 4, 4, 1)):
            yield Case("ImageProjectiveTransformV3", images, transforms, [9, 12], 2.5, **attrs)
    yield bad("ImageProjectiveTransformV2", IMAGES, [[1.0] * 7], [2, 2], interpolation="NEAREST")
    yield bad("ImageProjectiveTransformV2", IMAGES, transforms, [2, 0], interpolation="NEAREST")


def colours():
    for dtype, op in product(FLOATS[:3], ("RGBToHSV", "HSVToRGB")):
        yield Case(op, sample((50, 3), low=0, high=1).round(1).astype(dtype))
    for images, amount in product((IMAGES, abs(IMAGES).round(), IMAGES[:0]), (-0.7, 0.0, 0.4, 1.0)):
        yield from (Case(op, images, amount) for op in ("AdjustHue", "AdjustSaturation", "AdjustContrastv2"))
    yield from (bad("RGBToHSV", sample(4)), bad("HSVToRGB", sample(4)), bad("AdjustHue", sample((2, 3)), 0.1))
    yield bad("AdjustContrastv2", IMAGES, [1.0, 2.0])


def boxes():
    corners = np.sort(sample((2, 12, 2, 2), low=-0.3, high=1.3), 2).reshape(2, 12, 4)
    for channels in (1, 3, 4):
        yield Case("DrawBoundingBoxes", sample((2, 20, 30, channels)), corners)
        yield from (
            Case("DrawBoundingBoxesV2", sample((2, 9, 9, channels)), corners, sample((n, 4))) for n in (0, 3)
        )
    yield from (
        bad("DrawBoundingBoxes", sample((2, 3, 3, 2)), corners),
        bad("DrawBoundingBoxes", IMAGES, corners[:1]),
    )
    for op, centered, normalized in product(
        ("ExtractGlimpse", "ExtractGlimpseV2"), (False, True), (False, True)
    ):
        attrs = {"centered": centered, "normalized": normalized, "uniform_noise": False, "noise": "zero"}
        yield from (Case(op, IMAGES, [3, 4], sample((2, 2), low=-x, high=x), **attrs) for x in (0.5, 1, 3, 9))
    yield bad("ExtractGlimpseV2", IMAGES, [3, 4], sample((1, 2)))
    for shared, pads, clips, limits in product((1, 3), (False, True), (False, True), ((2, 9), (9, 4))):
        inputs = sample((2, 20, shared, 4), low=-1, high=2), sample((2, 20, 3)), *limits, 0.3, 0.5
        yield Case("CombinedNonMaxSuppression", *inputs, pad_per_class=pads, clip_boxes=clips)
    yield bad("CombinedNonMaxSuppression", sample((2, 5, 2, 4)), sample((2, 5, 3)), 1, 1, 0.5, 0.0)
    yield from (
        Case("NonMaxSuppressionWithOverlaps", sample((n, n)), sample(n), 9, 2.0, -3.0) for n in (0, 20)
    )
    for odd, least_score in product([np.nan, np.inf, -np.inf], [-np.inf, 0.0]):
        overlaps = np.where(sample((20, 20)) > 3, odd, 0).astype(np.float32)
        yield Case("NonMaxSuppressionWithOverlaps", overlaps, sample(20), 20, 0.5, least_score)
    yield bad("NonMaxSuppressionWithOverlaps", sample((2, 3)), sample(2), 9, 2.0, -3.0)


def random_crops():
    objects = [[[0.1, 0.2, 0.5, 0.6], [0.7, 0.7, 0.9, 1.0]]]
    ranges = [{}, {"aspect_ratio_range": [0.2, 5.0], "area_range": [0.3, 0.4], "max_attempts": 3}]
    for seed, size, attrs in product((1, 2, 3), ([40, 50, 3], [480, 200, 1], [3, 2, 1]), ranges):
        yield Case("SampleDistortedBoundingBox", size, objects, seed=seed, seed2=5, **attrs)
        yield Case("SampleDistortedBoundingBoxV2", size, objects, 0.9, seed=seed, **attrs)
        yield Case("StatelessSampleDistortedBoundingBox", size, objects, 0.5, [seed, 4], **attrs)
    op, size = "StatelessSampleDistortedBoundingBox", np.array([9, 9, 3], np.uint8)
    yield Case(op, size, sample((0, 0, 4)), 0.1, [1, 2], use_image_if_no_bounding_boxes=True)
    yield from (bad(op, size, wrong, 0.1, [1, 2]) for wrong in (sample((0, 0, 4)), sample((1, 2, 4))))
    yield from (bad(op, [-1, 9, 3], objects, 0.1, [1, 2]), bad(op, size, objects, -0.1, [1, 2]))


GROUPS = [random_crops, jpeg_files, png_files, other_files, filters, projections, colours, boxes]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.__name__)
def test_matches_stock(cluster, group):
    check(cluster, group())
