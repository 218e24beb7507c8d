"""`vision`, on a photograph of ImageNet's median size, 500 by 375, or on its 224-pixel crop where that is usual."""

import io
from pathlib import Path

import av
import numpy as np
from PIL import Image

PHOTO = next((Path(__file__).parents[2] / "jobs/imagenet").rglob("astronaut.jpg"))
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def film(image):
    """Sixteen frames of a pan across the image, in H.264."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 25, width=320, height=240)
        for step in range(16):
            frame = av.VideoFrame.from_ndarray(image[:240, step * 4 : step * 4 + 320].copy(), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return np.frombuffer(file.getvalue(), np.uint8)


def for_both(v):
    """Made anew for arrays and for PIL images: a MindSpore transform keeps to the kind that it first met in `map`."""
    corners, tilted = [[0, 0], [499, 0], [499, 374], [0, 374]], [[30, 20], [470, 40], [450, 350], [10, 330]]
    return [
        v.AdjustBrightness(1.3),
        v.AdjustContrast(1.3),
        v.AdjustGamma(0.7),
        v.AdjustHue(0.1),
        v.AdjustSaturation(1.3),
        v.AutoContrast(),
        v.CenterCrop(224),
        v.Equalize(),
        v.Invert(),
        v.Pad(16),
        v.Perspective(corners, tilted),
        v.RandomAffine(20, None, (0.9, 1.1), 10),
        v.RandomColor(),
        v.RandomColorAdjust(0.4, 0.4, 0.4, 0.1),
        v.RandomCrop(224, 4),
        v.RandomHorizontalFlip(1.0),
        v.RandomLighting(),
        v.RandomResizedCrop(224),
        v.RandomRotation(30),
        v.RandomSharpness(),
        v.RandomVerticalFlip(1.0),
        v.Resize(256),
    ]


def cases(ds):
    v = ds.vision
    pil = Image.open(PHOTO).resize((500, 375))
    image = np.array(pil)
    crop = image[:224, :224].copy()
    unit = crop.astype(np.float32) / 255
    planes = unit.transpose(2, 0, 1).copy()
    boxes = np.array([[20 * index, 10 * index, 120, 90] for index in range(8)], np.float32)
    batch = np.stack([crop] * 16), np.eye(16, 1000, dtype=np.float32)
    for_arrays = [
        v.AdjustSharpness(1.5),
        v.Affine(15, (0.1, 0.1), 1.1, 5),
        v.AutoAugment(),
        v.ConvertColor(v.ConvertMode.COLOR_RGB2GRAY),
        v.Crop((20, 20), 224),
        v.CutOut(56),
        v.Erase(20, 20, 100, 100),
        v.GaussianBlur(5),
        v.HorizontalFlip(),
        v.PadToSize(512),
        v.Posterize(4),
        v.RandAugment(),
        v.RandomAdjustSharpness(1.5, 1.0),
        v.RandomAutoContrast(2.0, prob=1.0),
        v.RandomEqualize(1.0),
        v.RandomInvert(1.0),
        v.RandomPosterize((3, 6)),
        v.RandomResize(256),
        v.RandomSelectSubpolicy([[(v.Invert(), 1), (v.Equalize(), 1)]]),
        v.RandomSolarize(),
        v.ResizedCrop(20, 20, 300, 300, 224),
        v.Rotate(15, v.Inter.BILINEAR),
        v.SlicePatches(2, 2),
        v.Solarize(128),
        v.ToPIL(),
        v.TrivialAugmentWide(),
        v.UniformAugment([v.Invert(), v.HorizontalFlip(), v.VerticalFlip()]),
        v.VerticalFlip(),
    ]
    for_pil = [
        v.FiveCrop(224),
        v.Grayscale(3),
        v.RandomGrayscale(1.0),
        v.RandomPerspective(prob=1.0),
        v.TenCrop(224),
        v.ToNumpy(),
        v.ToTensor(),
    ]
    for_boxes = [
        v.BoundingBoxAugment(v.Invert(), 1.0),
        v.RandomCropWithBBox(224),
        v.RandomHorizontalFlipWithBBox(1.0),
        v.RandomResizeWithBBox(256),
        v.RandomResizedCropWithBBox(224),
        v.RandomVerticalFlipWithBBox(1.0),
        v.ResizeWithBBox(256),
    ]
    tails = [v.HWC2CHW(), v.Normalize(MEAN, STD), v.NormalizePad(MEAN, STD), v.Rescale(1 / 255, -0.5), v.ToTensor()]
    whitening = v.LinearTransformation(np.eye(768, dtype=np.float32), np.zeros(768, np.float32))
    for suffix, inputs, transforms in [
        ("", (image,), for_both(v) + for_arrays),
        (", PIL", (pil,), for_both(v) + for_pil),
        ("", (image, boxes), for_boxes),
        (", bicubic", (image,), [v.Resize(256, v.Inter.BICUBIC)]),
        (", PILCUBIC", (image,), [v.Resize(256, v.Inter.PILCUBIC)]),
        ("", (crop,), [*tails, v.ToType(np.float32)]),
        (", float32", (unit,), tails),
        (", CHW", (planes,), [v.Normalize(MEAN, STD, False), v.RandomErasing(1.0)]),
        (", 16 pixels", (planes[:, :16, :16].copy(),), [v.HsvToRgb(), v.RgbToHsv(), whitening]),
        ("", batch, [v.CutMixBatch(v.ImageBatchFormat.NHWC), v.MixUp(16, 1.0), v.MixUpBatch()]),
        ("", (np.fromfile(PHOTO, np.uint8),), [v.Decode(), v.RandomCropDecodeResize(224)]),
        (", PIL", (np.fromfile(PHOTO, np.uint8),), [v.Decode(True)]),
        ("", (film(image),), [v.DecodeVideo()]),
    ]:
        for transform in transforms:
            yield type(transform).__name__ + suffix, transform, inputs
    yield "encode_jpeg", lambda image: v.encode_jpeg(image), (image,)
    yield "encode_png", lambda image: v.encode_png(image), (image,)
    yield "read_image", lambda name: v.read_image(str(name)), (np.array(str(PHOTO)),)
