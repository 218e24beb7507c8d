"""The data and arguments that each folder's function gets. Most need no entry: see `recipe_for` and `ARGUMENTS`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import chain
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import miniatures as mini
import numpy as np
from miniatures import ROWS, Column, Files, boxes, floats, integers, jpeg, tokens
from selection import Function

BATCH = 2
DATA = "../data"  # as seen from the model's folder
PATH = "path|dir|directory|dir_|file|files|home|root|url"
TRAINING = re.compile("do_train|training|is_training|is_train|train_mode|isTrain")
# Values by parameter name. Any other parameter keeps its default.
ARGUMENTS = {
    "(train_)?batch_?size": BATCH,
    "repeat(_num|_count)?|(max_)?epochs?|device_num|group_size|line_per_sample": 1,
    "rank(_id)?": 0,
    "schema_.*": None,
}
# Set in the model's configuration, as its train.py or its user would.
SETTINGS = {"batch_size": BATCH, "device_num": 1, "group_size": 1, "rank": 0, "rank_id": 0}


@dataclass(frozen=True)
class Recipe:
    files: Callable[[], Files]
    path: str = ""  # within the data, for each parameter that names a path
    arguments: dict[str, Any] = field(default_factory=dict)  # a callable is called for the value
    settings: dict[str, Any] = field(default_factory=dict)  # changes to the model's configuration
    variables: dict[str, Any] = field(default_factory=dict)  # globals that the model sets only when run as a script
    command_line: str = ""


def own(name: str) -> Callable[[], Any]:
    """Something that the model defines, as `module:attribute`."""
    module, attribute = name.split(":")
    return lambda: attrgetter(attribute)(import_module(module))


def records(columns: dict[str, Column], *names: str, count: int = ROWS, **options: Any) -> Recipe:
    """Without names there is one file, and the function is given its path. Otherwise it is given the folder."""
    files = partial(mini.mindrecord, columns, *names or ["train.mindrecord"], count=count)
    return Recipe(files, **{"path": "" if names else "train.mindrecord", **options})


def recipe_for(function: Function) -> Recipe | None:
    name = function.folder.partition("/")[2]
    if name in RECIPES:
        return RECIPES[name]
    if "Cifar10" in function.sources:
        return Recipe(mini.cifar10)
    if "ImageFolder" in function.sources:
        return Recipe(mini.image_folder, "train")
    listed = re.search(r"columns_list ?= ?\[(.+?)\]", function.code)
    if not listed:
        return None
    columns = tokens(re.findall(r"'(\w+)'", listed[1]))
    in_folder = "listdir" in function.code
    if "TFRecord" in function.sources:
        return Recipe(partial(mini.tfrecords, columns, "train.tfrecord"), "" if in_folder else "train.tfrecord")
    return records(columns, "train.mindrecord") if in_folder else records(columns)


class Pairs(list):
    """Rows for a function that is handed them, and not a path."""

    column_names = property(lambda self: ["data", "label"])
    total_count = ROWS

    def initial(self) -> None:
        """HyperText calls this before it reads."""


PAIRS = Pairs((floats(8, 3)(row), np.int32(row)) for row in range(ROWS))
SENTENCES = [integers(9)(row).tolist() for row in range(ROWS)]
BERT = "input_ids input_mask segment_ids next_sentence_labels masked_lm_positions masked_lm_ids masked_lm_weights"
TRANSLATION = tokens(["src", "src_padding", "prev_opt", "target", "tgt_padding"])
TRANSFORMER = [f"{part}_{kind}" for part in ("source_eos", "target_sos", "target_eos") for kind in ("ids", "mask")]
OUTBRAIN = [
    *["indicator_id", "emb_128_id", "emb_64_single_id", "ad_id", "display_ad_and_is_leak", "display_id", "is_leak"],
    *(
        f"multi_doc_{owner}_{what}_id{mask}"
        for owner in ("event", "ad")
        for what in ("category", "entity", "topic")
        for mask in ("", "_mask")
    ),
]
CRITEO = {"feat_ids": integers(39), "feat_vals": floats(39), "label": floats(1)}
CRITEO_FILES = "train_input_part.mindrecord00", "test_input_part.mindrecord0"
RCNN = {"image": jpeg(), "annotation": boxes(1, 0)}
MASKS = {"mask": lambda row: integers(2, *mini.SIZE, kind=bool, high=2)(row).tobytes()}
SMALL_IMAGES = {"img_height": 192, "img_width": 256, "max_instance_count": 4}
SPEECH = {"data_json_path": f"{DATA}/utterances.json", "chars_dict_path": f"{DATA}/characters.txt"}
SIMCLR = SimpleNamespace(
    dataset_name="cifar10",
    train_dataset_path=DATA,
    batch_size=BATCH,
    run_distribute=False,
    device_target="Ascend",
    **{f"use_{step}": True for step in ("crop", "flip", "color_jitter", "color_gray", "blur", "norm")},
)

criteo = records(CRITEO, *CRITEO_FILES)
criteo_tf = Recipe(partial(mini.tfrecords, CRITEO, "train.tfrecord", "test.tfrecord"))
imdb = records({"feature": integers(20), "label": int}, "aclImdb_train.mindrecord0", "aclImdb_test.mindrecord0")
rcnn = records(RCNN, settings=SMALL_IMAGES)
mask_rcnn = records({**RCNN, **MASKS, "mask_shape": lambda _: np.int32([2, *mini.SIZE])}, settings=SMALL_IMAGES)
ssd = records({"img_id": integers(1), "image": jpeg(), "annotation": boxes(1)})
yolo = Recipe(mini.coco, "images", {"anno_path": f"{DATA}/objects.json"})

NOT_TRIED = {
    "audio/wavenet": "it imports files of another project, which the zoo does not hold",
    "cv/OCRNet": "it makes its datasets only inside the code that trains and evaluates",
    "nlp/transX": "its rows come from a C++ library that has to be built first",
    "recommend/JEPOO": "it makes its datasets only inside the code that trains and evaluates",
}
RECIPES = {
    **dict.fromkeys(["cv/YOLOX", "cv/YOLOv3", "cv/YOLOv4", "cv/YOLOv5", "cv/res2net_yolov3", "cv/yolov3_tiny"], yolo),
    **dict.fromkeys(["cv/SSD", "cv/RetinaNet", "cv/retinanet_resnet101", "cv/ssd_inceptionv2", "cv/ssd_resnet34"], ssd),
    **dict.fromkeys(["cv/FasterRCNN", "cv/DeepText", "cv/faster_rcnn_dcn", "cv/tracktor"], rcnn),
    **dict.fromkeys(["cv/MaskRCNN", "cv/textfusenet"], mask_rcnn),
    **dict.fromkeys(["cv/CTPN", "cv/yolov3_resnet18"], records({"image": jpeg(), "annotation": boxes(1)})),
    "cv/3dcnn": records(
        {"flair_t2_node": floats(2, 6, 6, 6), "t1_t1ce_node": floats(2, 6, 6, 6), "label": integers(3, 3, 3)},
        arguments={"use_mindrecord": True},
    ),
    "cv/CRNN": Recipe(mini.words_in_pictures, arguments={"name": "synth"}),
    "cv/CycleGAN": Recipe(
        partial(mini.pictures, "trainA/{}.jpg", "trainB/{}.jpg"),
        arguments={"args": lambda: own("src.utils.args:get_args")()("train")},
        command_line=f"--dataroot {DATA} --platform CPU",
    ),
    "cv/DBNet": Recipe(
        mini.icdar,
        settings={
            **{f"{part}.{kind}_dir": DATA for part in ("train", "eval") for kind in ("img", "gt")},
            "train.batch_size": BATCH,
        },
    ),
    "cv/EDSR": Recipe(
        mini.div2k,
        arguments={"config": {"dataset_path": DATA, "scale": 4, "eval_type": "", "batch_size": 2, "patch_size": 48}},
        command_line="--config_path DIV2K_config.yaml",
    ),
    "cv/Efficientnet": Recipe(
        mini.cifar10,
        arguments={"datatype_type": "cifar10", "model_name": "efficientnet_b0"},
        command_line="--config_path efficientnet_b0_cifar10_config.yaml",
    ),
    **dict.fromkeys(["cv/CMT", "cv/DRNet", "cv/HireMLP", "cv/snn_mlp"], Recipe(mini.image_folder)),
    "cv/FaceRecognitionForTracking": Recipe(
        mini.image_folder,
        settings={"data_dir": f"{DATA}/train", "world_size": 1, "local_rank": 0, "per_batch_size": 2, "max_epoch": 1},
    ),
    "cv/ISyNet": Recipe(mini.cifar10, command_line="--config_path config/IsyNet-N0_imagenet2012_config_MA_v7.yaml"),
    "cv/augvit": Recipe(mini.cifar10, arguments={"config": own("src.config:config_gpu"), "platform": "Ascend"}),
    "cv/googlenet": Recipe(
        lambda: (
            (f"cifar-10-{part}-bin/{name}", rows) for name, rows in mini.cifar10() for part in ("batches", "verify")
        ),
        arguments={"cifar_cfg": SimpleNamespace(image_height=224, image_width=224, batch_size=BATCH)},
    ),
    "cv/simclr": Recipe(mini.cifar10, arguments={"args": SIMCLR, "dataset_mode": "train_endcoder"}),
    "cv/vit_base": Recipe(mini.cifar10, arguments={"device": "Ascend"}),
    "cv/DepthNet": Recipe(mini.depth_maps, arguments={"is_distributed": 0}, variables={"num_parallel_workers": 8}),
    "cv/MaskedFaceRecognition": Recipe(partial(mini.pictures, "{}/1_1.jpg", "{}/2_2.jpg"), arguments={"p": 2, "k": 2}),
    "cv/SwinTransformer": Recipe(
        mini.image_folder, "train", command_line="--swin_config src/configs/swin_tiny_patch4_window7_224.yaml"
    ),
    "cv/TNT": Recipe(mini.image_folder, "train", command_line="--tnt_config src/configs/tnt_s_patch16_224.yaml"),
    "cv/cct": Recipe(mini.cifar10, command_line="--cct_config src/configs/cct_7-3x1_cifar10_300epochs.yaml"),
    "cv/MTCNN": records(
        {"image": jpeg((12, 12)), "label": int, "box_target": floats(4), "landmark_target": floats(10)}
    ),
    "cv/OpenPose": Recipe(
        mini.coco,
        arguments={"jsonpath": f"{DATA}/objects.json", "imgpath": f"{DATA}/images", "maskpath": f"{DATA}/masks"},
    ),
    "cv/PVNet": records(
        {
            "image": lambda row: integers(480, 640, 3, kind=np.uint8)(row).tobytes(),
            "mask": lambda row: np.pad(np.ones((80, 80), np.int32), [(200, 200), (200 + row, 360 - row)]).tobytes(),
            "farthest": floats(9, 2),
        },
        "cat/pvnettrain.mindrecord0",
        arguments={"cls_list": "cat"},
        settings={"data_url": DATA},
    ),
    "cv/PointNet2": Recipe(list, arguments={"train_ds_generator": PAIRS, "num_workers": 2}),
    "cv/RetinaFace_ResNet50": Recipe(mini.wider_face, "label.txt", {"cfg": own("src.config:cfg_res50")}),
    "cv/SRGAN": Recipe(
        mini.div2k,
        arguments={"LR_path": f"{DATA}/DIV2K_train_LR_bicubic/X4", "GT_path": f"{DATA}/DIV2K_train_HR"},
    ),
    "cv/Unet": Recipe(mini.cell_stacks, arguments={"do_crop": [388, 388], "img_size": [572, 572]}),
    "cv/WGAN": Recipe(mini.image_folder, "train", {"dataset": "lsun", "imageSize": 64}),
    "cv/WGAN_GP": Recipe(mini.cifar10, arguments={"imageSize": 32}),
    "cv/crnn_seq2seq_ocr": records(
        {"image": jpeg((150, 600)), "decoder_input": integers(12), "decoder_target": integers(12)},
        count=16,  # so that its random flag hardly comes out alike twice
    ),
    "cv/delf": records({"data": jpeg(), "label": int}, arguments={"repeat": False}),
    "cv/ghostnet_quant": records({"image": jpeg(), "label_list": int}, arguments={"platform": "Ascend"}),
    "cv/llnet": records({"image": floats(3, 8, 8), "label": int}, arguments={"columns_list": ["image", "label"]}),
    "cv/pcb_rpp": Recipe(
        partial(mini.pictures, *(f"{part}/000{{}}_c1s1_0.jpg" for part in ("bounding_box_train", "query"))),
        arguments={"dataset_name": "market", "subset_name": "train"},
        settings={"mindrecord_dir": f"{DATA}/records"},
    ),
    "cv/srcnn": records({"lr": floats(1, 33, 33), "hr": floats(1, 33, 33)}),
    "cv/ecolite": Recipe(
        lambda: chain(
            mini.pictures("clip/img_{:05d}.jpg", count=13),
            [mini.lines("clips.txt", [f"{DATA}/clip {7 + row} {row}" for row in range(ROWS)])],
        ),
        arguments={"rgb_read_format": "{:05d}.jpg"},
        settings={"val_list": f"{DATA}/clips.txt", "rgb_prefix": "img_", "modality": "RGB", "num_segments": 4},
    ),
    "nlp/Bert": records(tokens(BERT.split()), "train.mindrecord"),
    "nlp/DYR": records(
        tokens(["input_ids", "input_mask", "segment_ids"], 48) | tokens(["label_ids"], 3),
        arguments={"seq_len": 16, "group_size": 2},
    ),
    **dict.fromkeys(["nlp/LSTM", "nlp/textrcnn"], imdb),
    **dict.fromkeys(["nlp/gnmt_v2", "nlp/seq2seq"], records(TRANSLATION, count=40)),
    "nlp/Pangu_alpha": records(tokens(["input_ids"]), "train.mindrecord", arguments={"eod_reset": True}),
    "nlp/Transformer": records(
        tokens(TRANSFORMER), "train_16_00", "train_32_00", path="train", arguments={"bucket_boundaries": [16, 32]}
    ),
    "nlp/cpm": records(tokens(["input_ids", "loss_mask", "labels", "size"]) | tokens(["truth"], 1)),
    "nlp/duconv": records(tokens(["context_id", "context_segment_id", "context_pos_id", "labels_list"])),
    "nlp/fasttext": records(
        tokens(["src_tokens", "src_tokens_length", "label_idx"]),
        *(f"train_dataset_bs_{length}.mindrecord" for length in (64, 128)),
        arguments={"bucket": [64, 128]},
    ),
    "nlp/hypertext": Recipe(
        list, arguments={"dataset": Pairs((ids, ids[1:], ids[0]) for ids in SENTENCES), "max_length": 12}
    ),
    "nlp/lstm_crf": Recipe(list, arguments={"word_index": SENTENCES, "tag_index": SENTENCES[::-1]}),
    "nlp/rotate": Recipe(mini.triples, arguments={"is_train": False}),
    "nlp/soft_masked_bert": Recipe(mini.corrections, "vocab.txt", {"fp": f"{DATA}/rows.json"}),
    "audio/DeepSpeech2": Recipe(
        mini.transcribed_speech,
        "manifest.csv",
        {
            "audio_conf": own("src.config:train_config.DataConfig.SpectConfig"),
            "labels": "'AB _",
            "normalize": True,
            "batch_size": 1,  # Three batches are too few to tell a shuffle from a fixed order.
        },
    ),
    "nlp/speech_transformer": Recipe(
        mini.kaldi_features, arguments=SPEECH, command_line="--config_path default_config.yaml"
    ),
    "audio/EcapaTDNN": Recipe(mini.speakers, settings={"run_distribute": False}),
    "audio/Tacotron2": Recipe(mini.spoken_sentences, "sentences.hdf5"),
    "audio/LPCNet": Recipe(mini.vocoder_frames, "speech.u8", {"feature_file": f"{DATA}/features.f32"}),
    "audio/ctcmodel": records({"feature": floats(9, 39), "masks": floats(9, 4), "label": integers(5), "seq_len": int}),
    "audio/dscnn": Recipe(mini.keywords, arguments={"data_type": "training", "h": 49, "w": 20}),
    "audio/fcn-4": records(
        {"feature": floats(96, 20), "label": integers(50)},
        "train",
        arguments={"filename": "train", "columns_list": ["feature", "label"], "num_consumer": 4},
    ),
    "audio/jasper": records(
        {"batch_spect": floats(1, 64, 90), "batch_script": integers(9)}, arguments={"labels": "ab_"}
    ),
    "audio/speech_transformer": Recipe(mini.speech_features, arguments=SPEECH),
    **{f"recommend/{name}": criteo for name in ("DeepFM", "EDCN", "FinalMLP", "autodis", "final")},
    **{f"recommend/{name}": criteo_tf for name in ("Wide_and_Deep", "deep_and_cross", "fibinet")},
    "recommend/Wide_and_Deep_Multitable": Recipe(
        partial(
            mini.tfrecords,
            {"label": floats(1), "continue_val": floats(32), **tokens(OUTBRAIN, 1)},
            *["train.tfrecord", "eval.tfrecord"],
        ),
        arguments={"input_shape_dict": {}},
    ),
    "recommend/DIEN": records(tokens(["uids", "mids", "cats", "target"])),
    "recommend/Fat-DeepFFM": records(
        {"cats_vals": integers(26), "num_vals": floats(13), "label": floats(1)}, *CRITEO_FILES
    ),
    "recommend/IntTower": Recipe(list, arguments={"data_set": PAIRS}),
    "recommend/dlrm": records(
        {**CRITEO, "feat_ids": integers(26), "feat_vals": floats(13)}, *(f"{name}0" for name in CRITEO_FILES)
    ),
    "recommend/mmoe": records(
        {"data": floats(499), "income_labels": floats(2), "married_labels": floats(2)},
        *["train.mindrecord", "eval.mindrecord"],
    ),
    "recommend/ncf": Recipe(mini.ratings, arguments={"train_epochs": 1}),
    "recommend/naml": Recipe(list, arguments={"mindpreprocess": PAIRS}),
}
