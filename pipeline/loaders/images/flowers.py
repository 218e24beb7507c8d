"""Oxford's 102 flowers, by Nilsback and Zisserman."""

from __future__ import annotations

from typing import Any

import numpy as np

from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.formats.annotations import parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.formats.matlab import load_mat
from mslaunch.pipeline.loaders.column_source import Files, gather

PARTS = {"all": ("trnid", "tstid", "valid"), "train": ("trnid",), "valid": ("valid",), "test": ("tstid",)}
# The dataset's files do not name the classes.
CLASSES = (
    "pink primrose, hard-leaved pocket orchid, canterbury bells, sweet pea, english marigold, tiger lily, "
    "moon orchid, bird of paradise, monkshood, globe thistle, snapdragon, colt's foot, king protea, spear thistle, "
    "yellow iris, globe-flower, purple coneflower, peruvian lily, balloon flower, giant white arum lily, fire lily, "
    "pincushion flower, fritillary, red ginger, grape hyacinth, corn poppy, prince of wales feathers, "
    "stemless gentian, artichoke, sweet william, carnation, garden phlox, love in the mist, mexican aster, "
    "alpine sea holly, ruby-lipped cattleya, cape flower, great masterwort, siam tulip, lenten rose, barbeton daisy, "
    "daffodil, sword lily, poinsettia, bolero deep blue, wallflower, marigold, buttercup, oxeye daisy, "
    "common dandelion, petunia, wild pansy, primula, sunflower, pelargonium, bishop of llandaff, gaura, geranium, "
    "orange dahlia, pink-yellow dahlia?, cautleya spicata, japanese anemone, black-eyed susan, silverbush, "
    "californian poppy, osteospermum, spring crocus, bearded iris, windflower, tree poppy, gazania, azalea, "
    "water lily, rose, thorn apple, morning glory, passion flower, lotus, toad lily, anthurium, frangipani, clematis, "
    "hibiscus, columbine, desert-rose, tree mallow, magnolia, cyclamen, watercress, canna lily, hippeastrum, "
    "bee balm, ball moss, foxglove, bougainvillea, camellia, mallow, mexican petunia, bromelia, blanket flower, "
    "trumpet creeper, blackberry lily"
)


class Flowers102Dataset(Loader):
    """Oxford 102 Flowers: `image` and `label`. `task="Segmentation"` adds the picture `segmentation` between them."""

    def __init__(
        self,
        dataset_dir: str,
        task: str = "Classification",
        usage: str = "all",
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        task = choose("Flowers102Dataset: task", task, "Classification", ("Classification", "Segmentation"))
        parts = PARTS[choose("Flowers102Dataset: usage", usage, "all", PARTS)]
        folder = Folder("Flowers102Dataset", dataset_dir)
        with parsing(folder.path("setid.mat"), f"a MATLAB file with {', '.join(parts)}, numbered from 1"):
            lists = load_mat(folder.read("setid.mat"))
            numbers = np.concatenate([lists[part].ravel() for part in parts]).astype(np.int64)
        with parsing(folder.path("imagelabels.mat"), "a MATLAB file with labels for the images of setid.mat"):
            labels = load_mat(folder.read("imagelabels.mat"))["labels"].ravel()[numbers - 1].astype(np.uint32) - 1
        images = {"image": Files(folder, "jpg", (f"image_{number:05}.jpg" for number in numbers.tolist()))}
        if task == "Segmentation":
            images["segmentation"] = Files(folder, "segmim", (f"segmim_{number:05}.jpg" for number in numbers.tolist()))
        self._image_columns = tuple(images)
        classes = {name: number for number, name in enumerate(CLASSES.split(", "))}
        super().__init__(gather({**images, "label": labels}, classes))
