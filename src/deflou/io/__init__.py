"""File formats, chosen by suffix."""

from deflou.io.formats import open_image, read, writer_for
from deflou.io.image_file import ImageFile

__all__ = ["ImageFile", "open_image", "read", "writer_for"]
