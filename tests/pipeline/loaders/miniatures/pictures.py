"""Datasets with a file for each image."""

import json

import numpy as np

from loaders.miniatures import lines, mat, noise, picture, rng_for


def caltech101(n):
    """The background is no class, and some classes have another name among the annotations."""
    classes = {"Faces": "Faces_2", "Faces_easy": "Faces_3", "Motorbikes": "Motorbikes_16", "accordion": "accordion"}
    yield picture("101_ObjectCategories/BACKGROUND_Google/image_0001.jpg")
    for name, other in {**classes, "airplanes": "Airplanes_Side_2"}.items():
        for i in range(1, n + 1):
            yield picture(f"101_ObjectCategories/{name}/image_{i:04}.jpg", "L" if i == 2 else "RGB")
            contour = rng_for(f"{name}{i}").uniform(0, 300, (2, 3 + i % 4))
            yield mat(f"Annotations/{other}/annotation_{i:04}.mat", box_coord=[[2, 30, 4, 26]], obj_contour=contour)


def caltech256(n):
    """A script and a folder were left in the archive."""
    yield "198.spider/RENAME2", "#!/usr/bin/perl"
    yield picture("056.dog/greg/vision309/stray.jpg")
    for name in ("001.ak47", "056.dog", "198.spider", "257.clutter"):
        yield from (picture(f"{name}/{name[:3]}_{i:04}.jpg") for i in range(1, n + 1))


def celeba(n):
    names = [f"{i:06}.jpg" for i in range(1, 3 * n + 1)]
    rows = [name + "".join(f" {2 * int(bit) - 1:2}" for bit in noise(name, 40, high=2)) for name in names]
    header = "".join(f"Attribute_{i} " for i in range(40))
    yield lines("list_attr_celeba.txt", [len(names), header, *rows], end="\r\n")
    yield lines("list_eval_partition.txt", (f"{name} {i // n}" for i, name in enumerate(names)), end="\r\n")
    yield from map(picture, names)


def cityscapes(n):
    parts = {
        "train": ["gtFine", "gtCoarse"],
        "val": ["gtFine", "gtCoarse"],
        "test": ["gtFine"],
        "train_extra": ["gtCoarse"],
    }
    for part, qualities in parts.items():
        for i in range(n):
            city = ("bochum", "aachen")[i % 2] + part[-1]
            stem = f"{part}/{city}/{city}_{i:06}_000019"
            yield picture(f"leftImg8bit/{stem}_leftImg8bit.png")
            for quality in qualities:
                for suffix, mode in (("color", "RGBA"), ("instanceIds", "I;16"), ("labelIds", "L")):
                    yield picture(f"{quality}/{stem}_{quality}_{suffix}.png", mode)
                objects = [{"label": "road", "polygon": [[0, 769 + i], [290, 574]]}]
                polygons = {"imgWidth": 2048, "imgHeight": 1024, "objects": objects}
                yield f"{quality}/{stem}_{quality}_polygons.json", json.dumps(polygons, indent=4)


def div2k(n):
    for part, first in (("train", 1), ("valid", n + 1)):
        for i in range(first, first + n):
            yield picture(f"DIV2K_{part}_HR/{i:04}.png")
            for downgrade in ("bicubic", "unknown"):
                yield from (picture(f"DIV2K_{part}_LR_{downgrade}/X{x}/{i:04}x{x}.png") for x in (2, 3, 4))
            for downgrade in ("mild", "difficult", "wild"):
                yield picture(f"DIV2K_{part}_LR_{downgrade}/{i:04}x4{downgrade[0]}.png")
            yield picture(f"DIV2K_{part}_LR_x8/{i:04}x8.png")


def flickr(n):
    names = [f"{(7 * i + 5) % 11}{i}_693b08cb0e.jpg" for i in range(n)]
    yield from (picture(f"Flicker8k_Dataset/{name}") for name in names)
    yield lines("Flickr8k.token.txt", (f'{name}#{k}\tA "dog" #{k} in {name[:3]} .' for name in names for k in range(5)))


def flowers102(n):
    numbers = rng_for("flowers").permutation(3 * n).astype(np.uint16).reshape(3, 1, n) + 1
    yield mat("setid.mat", trnid=numbers[0], valid=numbers[1], tstid=numbers[2])
    yield mat("imagelabels.mat", labels=noise("flowers", 1, 3 * n, high=102) + 1)
    for i in range(1, 3 * n + 1):
        yield picture(f"jpg/image_{i:05}.jpg")
        yield picture(f"segmim/segmim_{i:05}.jpg")


def food101(n):
    classes = ["apple_pie", "cheesecake", "cheese_plate"]  # as published: not in byte order
    yield lines("meta/classes.txt", classes)
    for part, first in (("train", 999), ("test", 500_000)):
        names = [f"{name}/{first + i}" for name in classes for i in range(n)]
        yield lines(f"meta/{part}.txt", names)
        yield from (picture(f"images/{name}.jpg") for name in names)


def lfw(n):
    people = {"Aaron_Peirsol": n, "AJ_Cook": 2, "Zico": 3, "Abdel_Nasser_Assidi": 2}
    for folder in ("lfw", "lfw_funneled", "lfw-deepfunneled"):
        for name, count in people.items():
            yield from (picture(f"{folder}/{name}/{name}_{i:04}.jpg") for i in range(1, count + 1))
    rows = [f"{name}\t{count}" for name, count in people.items()]
    yield lines("lfw-names.txt", rows)
    yield lines("peopleDevTrain.txt", [2, *rows[:2]])
    yield lines("peopleDevTest.txt", [2, *rows[2:]])
    yield lines("people.txt", [2, 1, rows[2], 3, *rows[:2], rows[3]])
    same = [f"Aaron_Peirsol\t1\t{i}" for i in range(2, n + 1)]
    different = [f"Aaron_Peirsol\t{i}\tAJ_Cook\t2" for i in range(2, n + 1)]
    yield lines("pairsDevTrain.txt", [n - 1, *same, *different])
    yield lines("pairsDevTest.txt", [1, "Zico\t1\t3", "Zico\t2\tAbdel_Nasser_Assidi\t1"])
    yield lines("pairs.txt", ["2\t1", same[0], different[0], "Zico\t2\t3", "AJ_Cook\t1\tZico\t1"])


def lsun(n):
    for folder in ("bedroom_train", "bedroom_val", "church_outdoor_train", "church_outdoor_val", "test"):
        yield from (picture(f"{folder}/{i + 9}_1.jpg") for i in range(n))


def omniglot(n):
    for part, alphabets in (("background", ["Greek", "Japanese_(katakana)"]), ("evaluation", ["Angelic"])):
        for folder in (f"images_{part}/{alphabet}/character{k:02}" for alphabet in alphabets for k in (1, 2)):
            yield from (picture(f"{folder}/0709_{i:02}.png", "1") for i in range(1, n + 1))


def places365(n):
    classes = ["/a/airfield", "/a/apartment_building/outdoor", "/z/zen_garden"]
    yield lines("categories_places365.txt", (f"{name} {label}" for label, name in enumerate(classes)))
    train = [(f"{classes[-i % 3]}/{i:08}.jpg", -i % 3) for i in range(n)]
    val = [(f"Places365_val_{i:08}.jpg", i % 3) for i in range(1, n + 1)]
    for part, folder, rows in (
        ("train_standard", "data_{}_standard", train),
        ("train_challenge", "data_{}_challenge", train[::-1]),
        ("val", "val_{}", val),
    ):
        yield lines(f"places365_{part}.txt", (f"{name} {label}" for name, label in rows))
        yield from (
            picture(f"{folder.format(size)}/{name.lstrip('/')}") for size in ("256", "large") for name, _ in rows
        )


def rendered_sst2(n):
    for folder in (f"{part}/{label}" for part in ("train", "valid", "test") for label in ("negative", "positive")):
        yield from (picture(f"{folder}/{i + 9}.png") for i in range(n))


def sb(n):
    from scipy.sparse import csc_matrix

    parts = {part: [f"{year}_{n - i:06}" for i in range(n)] for part, year in (("train", 2009), ("val", 2008))}
    yield from (lines(f"{part}.txt", names) for part, names in parts.items())
    yield lines("train_noval.txt", parts["train"][1:] + parts["val"][:1])
    for name in parts["train"] + parts["val"]:
        yield picture(f"img/{name}.jpg")
        boundaries = np.empty((20, 1), object)
        for k in range(20):
            boundaries[k, 0] = csc_matrix(noise(f"{name}{k}", 10, 12) > 240)
        truth = {"Boundaries": boundaries, "Segmentation": noise(name, 10, 12, high=21), "CategoriesPresent": [[3]]}
        yield mat(f"cls/{name}.mat", GTcls=truth)


def sbu(n):
    """Many of the photographs can no longer be downloaded."""
    names = [f"{3326 - i % 99}/{3596303505 + i}_3ce4c20529.jpg" for i in range(n + 1)]
    yield lines("SBU_captioned_photo_dataset_urls.txt", (f"http://static.flickr.com/{name}" for name in names))
    yield lines("SBU_captioned_photo_dataset_captions.txt", (f"A café by the lake, day {i} " for i in range(n + 1)))
    yield from (picture(f"sbu_images/m_{name.replace('/', '_')}") for name in names if name != names[1])


def sun397(n):
    classes = ["/a/abbey", "/a/apartment_building/outdoor", "/b/balcony/interior", "/b/badlands"]
    yield lines("ClassName.txt", classes)
    yield lines("README.txt", ["SUN397"])
    yield from (picture(f"{name[1:]}/sun_a{i + 9}ulhwrhq.jpg") for name in classes for i in range(n))
