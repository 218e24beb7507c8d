"""The names of `mindspore.dataset.utils`."""

from mslaunch.pipeline.utils.browse import imshow_det_bbox
from mslaunch.pipeline.utils.line_reader import LineReader

__all__ = ["LineReader", "imshow_det_bbox"]
