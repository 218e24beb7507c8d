"""Drawing detections on an image."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_int, check_positive
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.vision.arguments import Color, rgb
from mslaunch.pipeline.vision.files import FileName, write_file

_ESCAPE_KEY = 27


def imshow_det_bbox(
    image: np.ndarray,
    bboxes: np.ndarray | None,
    labels: np.ndarray | None,
    segm: np.ndarray | None = None,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    score_threshold: float = 0,
    bbox_color: Color = (0, 255, 0),
    text_color: Color = (203, 192, 255),
    mask_color: Color = (128, 0, 128),
    thickness: int = 2,
    font_size: float = 0.8,
    show: bool = True,
    win_name: str = "win",
    wait_time: int = 2000,
    out_file: FileName | None = None,
) -> np.ndarray:
    """Draw boxes, rows of (x, y, width, height[, score]), their labels and (M, H, W) masks on a copy of an RGB image.

    The colours and the result are BGR. `show` opens a window for `wait_time` milliseconds; Escape there exits.

    The window needs a display and `opencv-python`, not its headless build. No test opens it.
    """
    check_int("imshow_det_bbox: thickness", thickness, 1)
    check_positive("imshow_det_bbox: font_size", font_size)
    box_ink, text_ink, mask_ink = (rgb("imshow_det_bbox: each colour", c) for c in (bbox_color, text_color, mask_color))
    canvas = _as_bgr(np.asarray(image))
    masks = None if segm is None else np.asarray(segm, bool)
    if masks is not None and (masks.shape[1:] != canvas.shape[:2] or (bboxes is not None and len(masks) < len(bboxes))):
        raise ValueError(f"imshow_det_bbox: segm needs a {canvas.shape[:2]} mask for each box, got {masks.shape}")
    for index, ((x, y, width, height, *score), label) in _detections(bboxes, labels, score_threshold).items():
        left, top, right, bottom = int(x), int(y), int(x + width), int(y + height)
        caption = _name(label, class_names) + "".join(f"|{each:.2f}" for each in score)
        cv2.rectangle(canvas, (left, top), (right, bottom), box_ink, thickness)
        cv2.putText(canvas, caption, (left, bottom), cv2.FONT_HERSHEY_SIMPLEX, font_size, text_ink, thickness)
        if masks is not None:
            _tint(canvas, masks[index], mask_ink)
    if masks is not None and bboxes is None:
        for mask in masks:
            _tint(canvas, mask, mask_ink)
    if out_file is not None:
        suffix = PurePath(out_file).suffix
        if not cv2.haveImageWriter(f"image{suffix}"):
            raise ValueError(f"imshow_det_bbox: out_file must end in a format such as .jpg or .png, got {out_file!r}")
        write_file(out_file, cv2.imencode(suffix, canvas.clip(0, 255).round().astype(np.uint8))[1].ravel())
    if show:
        _show(canvas, win_name, wait_time)
    return canvas


def _tint(canvas: np.ndarray, mask: np.ndarray, ink: tuple[int, int, int]) -> None:
    canvas[mask] = (canvas[mask] + np.array(ink)) / 2


def _as_bgr(image: np.ndarray) -> np.ndarray:
    if image.ndim == 3 and image.shape[2] not in (1, 3):
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[2] not in (1, 3):
        raise ValueError("imshow_det_bbox: image must be (H, W, C) or (C, H, W), with 1 or 3 channels")
    return np.broadcast_to(image, (*image.shape[:2], 3))[..., ::-1].copy()


def _detections(
    bboxes: np.ndarray | None, labels: np.ndarray | None, threshold: float
) -> dict[int, tuple[list[float], int]]:
    """The boxes to show and their labels, by index."""
    if bboxes is None:
        return {}
    boxes, classes = np.asarray(bboxes), np.ravel([] if labels is None else labels).astype(int)
    if boxes.ndim != 2 or boxes.shape[1] not in ((5,) if threshold else (4, 5)) or len(boxes) != len(classes):
        raise ValueError(
            "imshow_det_bbox needs N labels and boxes of shape (N, 4), or (N, 5) with scores, which score_threshold "
            f"needs. Got {len(classes)} labels and {boxes.shape}."
        )
    rows = strict_zip(boxes.tolist(), classes.tolist())
    return {index: (box, label) for index, (box, label) in enumerate(rows) if not threshold or box[4] > threshold}


def _name(label: int, class_names: Sequence[str] | Mapping[int, str] | None) -> str:
    names = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names or ()))
    return str(names.get(label, label))


def _show(canvas: np.ndarray, title: str, milliseconds: int) -> None:
    no_window = RuntimeError(
        "imshow_det_bbox cannot open a window: that needs a display and opencv-python, not its headless build. "
        "Pass show=False, and out_file to keep the picture."
    )
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise no_window  # Qt would abort the process
    try:
        cv2.imshow(title, canvas)
    except cv2.error as error:
        raise no_window from error
    if cv2.waitKey(milliseconds) == _ESCAPE_KEY:
        sys.exit()
