"""TIFF files of kinds that Pillow cannot write."""

import io

import tifffile


def tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()
