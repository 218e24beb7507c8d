"""Every loader with its miniature and the arguments that are checked. The docs' coverage table is made from this."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from loaders.miniatures import pictures, pixels, scenes, sounds, texts
from mslaunch.backports import strict_zip


class Case(NamedTuple):
    loader: str
    miniature: Callable
    variants: list[dict]
    paths: tuple[str, ...] = ("",)  # the leading arguments, below the miniature's folder
    differs: tuple[str, ...] = ()  # keys of DIFFERENCES
    slow: bool = False

    def __str__(self):
        return "-".join([self.loader, self.miniature.__name__, *map(str, self.variants[0].values())])

    def open(self, module, folder, variant=None, **more):
        paths = [f"{folder}/{path}".rstrip("/") for path in self.paths]
        return getattr(module, self.loader)(*paths, **{**(self.variants[0] if variant is None else variant), **more})


# What is not compared with MindSpore. docs/reference/differences.md says why.
DIFFERENCES = {
    "order": "The rows' order",
    "size": "`get_dataset_size`",
    "classes": "The class table",
    "label": "Labels in the usages all and test",
    "waveform": "The samples' values",
    "empty": "Images without objects",
    "numbers": "The numbers of classes that the training part lacks",
    "flags": "The names of three flags, and images without faces",
    "depth": "The low byte of instance ids",
}


def rows_of(dataset):
    return list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))


def each(**choices):
    return [dict(strict_zip(choices, values)) for values in product(*choices.values())]


def usages(*names):
    return [{}, *each(usage=names)]


PLAIN = [{}]
DECODED = [{"decode": True}]
TWO_PARTS = usages("train", "test", "all")
THREE_PARTS = usages("train", "valid", "test", "all")
COCO_FILES = {
    "Detection": "instances",
    "Stuff": "instances",
    "Keypoint": "person_keypoints",
    "Panoptic": "panoptic",
    "Captioning": "captions",
}
CITYSCAPES_TASKS = ["instance", "semantic", "polygon", "color"]

CASES = [
    Case("MnistDataset", pixels.mnist, TWO_PARTS),
    Case("FashionMnistDataset", pixels.mnist, TWO_PARTS),
    Case("KMnistDataset", pixels.mnist, TWO_PARTS),
    Case(
        "EMnistDataset",
        pixels.emnist,
        each(name=["byclass", "bymerge", "balanced", "letters", "digits", "mnist"])
        + each(name=["letters"], usage=["train", "test", "all"]),
    ),
    Case("QMnistDataset", pixels.qmnist, usages("train", "test", "nist", "all") + each(compat=[False])),
    Case("QMnistDataset", pixels.full_qmnist, each(usage=["test10k", "test50k"]), slow=True),
    Case("Cifar10Dataset", pixels.full_cifar10, TWO_PARTS[1:], slow=True),
    Case("Cifar100Dataset", pixels.full_cifar100, TWO_PARTS[1:], slow=True),
    Case("STL10Dataset", pixels.stl10, usages("train", "test", "unlabeled", "train+unlabeled", "all")),
    Case("SVHNDataset", pixels.svhn, usages("train", "test", "extra", "all")),
    Case("SemeionDataset", pixels.semeion, PLAIN),
    Case("USPSDataset", pixels.usps, TWO_PARTS),
    Case("PhotoTourDataset", pixels.photo_tour, each(name=["liberty"], usage=[None, "train", "test"])),
    Case(
        "Caltech101Dataset",
        pictures.caltech101,
        each(target_type=[None, "category", "annotation", "all"]) + DECODED,
        differs=("classes",),
    ),
    Case("Caltech256Dataset", pictures.caltech256, PLAIN + DECODED),
    Case("CelebADataset", pictures.celeba, THREE_PARTS + DECODED + each(extensions=[[".jpg"]])),
    Case(
        "CityscapesDataset",
        pictures.cityscapes,
        usages("train", "test", "val", "all")
        + each(quality_mode=["coarse"], usage=["train", "train_extra", "val", "all"])
        + each(task=CITYSCAPES_TASKS, decode=[False, True]),
        differs=("depth",),
    ),
    Case(
        "DIV2KDataset",
        pictures.div2k,
        usages("train", "valid", "all")
        + each(downgrade=["bicubic", "unknown"], scale=[3, 4])
        + each(scale=[8])
        + each(downgrade=["mild", "difficult", "wild"], scale=[4])
        + DECODED,
    ),
    Case("FlickrDataset", pictures.flickr, PLAIN + DECODED, ("Flicker8k_Dataset", "Flickr8k.token.txt")),
    Case(
        "Flowers102Dataset",
        pictures.flowers102,
        THREE_PARTS + each(task=["Classification", "Segmentation"], decode=[False, True]),
    ),
    Case("Food101Dataset", pictures.food101, TWO_PARTS + DECODED),
    Case(
        "LFWDataset",
        pictures.lfw,
        PLAIN
        + each(task=["people", "pairs"], usage=["10fold", "train", "test", "all"])
        + each(image_set=["original", "funneled", "deepfunneled"])
        + each(task=["people", "pairs"], decode=[True]),
    ),
    Case(
        "LSUNDataset",
        pictures.lsun,
        each(usage=["train", "valid"], classes=[None, ["church_outdoor", "bedroom"], ["church_outdoor"]])
        + each(usage=["train"], decode=[True]),
    ),
    Case("LSUNDataset", pictures.lsun, usages("all", "test"), differs=("label", "size")),
    Case("OmniglotDataset", pictures.omniglot, each(background=[None, True, False]) + DECODED),
    Case(
        "Places365Dataset",
        pictures.places365,
        PLAIN + each(usage=["train-standard", "train-challenge", "val"], small=[True, False]) + DECODED,
    ),
    Case("RenderedSST2Dataset", pictures.rendered_sst2, usages("train", "val", "test", "all") + DECODED),
    Case(
        "SBDataset",
        pictures.sb,
        usages("train", "val", "train_noval", "all") + each(task=["Boundaries", "Segmentation"], decode=[False, True]),
    ),
    Case("SBUDataset", pictures.sbu, PLAIN + DECODED),
    Case("SUN397Dataset", pictures.sun397, PLAIN + DECODED),
    *(
        Case(
            "CocoDataset",
            scenes.coco,
            each(task=[task], extra_metadata=[False, True]) + each(task=[task], decode=[True]),
            ("val2017", f"annotations/{name}_val2017.json"),
            differs=("empty",),
        )
        for task, name in COCO_FILES.items()
    ),
    Case(
        "VOCDataset",
        scenes.voc,
        each(task=["Segmentation", "Detection"], usage=["train", "val", "trainval"])
        + each(task=["Segmentation", "Detection"], decode=[True], extra_metadata=[True])
        + each(task=["Detection"], class_indexing=[{"person": 7}, {"dog": 1, "cat": 0, "person": 5}]),
        differs=("empty", "numbers"),
    ),
    Case("WIDERFaceDataset", scenes.wider_face, THREE_PARTS + DECODED, differs=("order", "flags")),
    Case("KITTIDataset", scenes.kitti, usages("train", "test") + DECODED),
    Case("AGNewsDataset", texts.three_field_csv, TWO_PARTS),
    Case("AmazonReviewDataset", texts.three_field_csv, TWO_PARTS),
    Case("DBpediaDataset", texts.dbpedia, TWO_PARTS),
    Case("SogouNewsDataset", texts.three_field_csv, TWO_PARTS),
    Case("YahooAnswersDataset", texts.four_field_csv, TWO_PARTS),
    Case("YelpReviewDataset", texts.two_field_csv, TWO_PARTS),
    Case("SST2Dataset", texts.sst2, usages("train", "dev", "test")),
    Case("PennTreebankDataset", texts.penn_treebank, THREE_PARTS),
    Case("WikiTextDataset", texts.wiki_text, THREE_PARTS),
    Case("EnWik9Dataset", texts.enwik9, PLAIN, differs=("size",)),
    Case("IMDBDataset", texts.imdb, TWO_PARTS),
    Case("CoNLL2000Dataset", texts.conll2000, TWO_PARTS, differs=("size",)),
    Case("UDPOSDataset", texts.udpos, THREE_PARTS, differs=("size",)),
    Case("Multi30kDataset", texts.multi30k, THREE_PARTS + each(language_pair=[["de", "en"]])),
    Case(
        "IWSLT2016Dataset",
        texts.iwslt2016,
        THREE_PARTS + each(language_pair=[["en", "fr"]], valid_set=["dev2010"], test_set=["tst2012"]),
    ),
    Case("IWSLT2017Dataset", texts.iwslt2017, THREE_PARTS + each(language_pair=[["ro", "it"]])),
    Case("SQuADDataset", texts.squad, usages("train", "dev", "all")),
    Case("SQuADDataset", texts.squad2, usages("train", "dev", "all")),
    *(
        Case("CLUEDataset", texts.clue, each(task=[task], usage=[usage]), (f"{task.lower()}/{name}.json",))
        for task in ("AFQMC", "TNEWS", "IFLYTEK", "CMNLI", "WSC", "CSL")
        for usage, name in (("train", "train"), ("eval", "dev"), ("test", "test"))
    ),
    Case("LJSpeechDataset", sounds.lj_speech, PLAIN),
    Case("SpeechCommandsDataset", sounds.speech_commands, THREE_PARTS, differs=("size",)),
    Case("YesNoDataset", sounds.yes_no, PLAIN, differs=("order",)),
    *(
        Case(
            "TedliumDataset",
            sounds.tedlium,
            each(release=[f"release{k}"], usage=[None, "train", "dev", "test", "all"]),
            (f"TEDLIUM_release{k}",),
            differs=("waveform",),
        )
        for k in (1, 2)
    ),
    Case(
        "TedliumDataset",
        sounds.tedlium,
        each(release=["release3"], usage=[None, "all"]),
        ("TEDLIUM_release-3",),
        differs=("waveform",),
    ),
    Case("CMUArcticDataset", sounds.cmu_arctic, each(name=[None, "aew", "slt"])),
    Case("GTZANDataset", sounds.gtzan, PLAIN, differs=("order",)),
    Case("GTZANDataset", sounds.full_gtzan, THREE_PARTS, differs=("order",), slow=True),
    Case("LibriTTSDataset", sounds.libri_tts, usages(*sounds.LIBRI_TTS_PARTS, "all"), differs=("order",)),
]

# MindSpore reads CIFAR only at its full size. These smaller ones serve the tests that do not compare.
QUICK_CASES = [
    *(case for case in CASES if not case.slow),
    Case("Cifar10Dataset", pixels.cifar10, TWO_PARTS),
    Case("Cifar100Dataset", pixels.cifar100, TWO_PARTS),
]
ONE_FOR_EACH_LOADER = list({case.loader: case for case in reversed(QUICK_CASES)}.values())[::-1]
