"""Datasets with boxes around the objects in each image."""

import json

from loaders.miniatures import lines, picture, rng_for

COCO_CATEGORIES = [
    {"supercategory": "person", "id": 1, "name": "person", "isthing": 1},
    {"supercategory": "animal", "id": 18, "name": "dog", "isthing": 1},
    {"supercategory": "vehicle", "id": 2, "name": "bicycle", "isthing": 0},
]


def coco_images(n):
    return [
        {"license": 4, "file_name": f"{i:012}.jpg", "height": 10, "width": 12, "id": i} for i in range(3 * n, 0, -3)
    ]


def coco_objects(images, each=2):
    """Not in the images' order. The second image has none, some have two outlines, and a crowd has run lengths."""
    rng = rng_for("coco")
    for k in range(each):
        for at, image in enumerate(images):
            if at == 1 or (at == 2 and k):
                continue
            number = k * len(images) + at
            outlines = [
                rng.uniform(0, 600, 2 * int(rng.integers(3, 40))).round(2).tolist()
                for _ in range(1 + (number % 4 == 0))
            ]
            crowd = int(number % 50 == 3)
            yield {
                "segmentation": {"counts": [5, 3, 112], "size": [10, 12]} if crowd else outlines,
                "area": round(rng.uniform(1, 9000), 4),
                "iscrowd": crowd,
                "image_id": image["id"],
                "bbox": rng.uniform(0, 400, 4).round(2).tolist(),
                "category_id": (18, 1, 2)[number % 3],
                "id": 900_100_000_000 * crowd + 10**7 - number,
            }


def coco_file(name, images, annotations):
    sections = {"info": {"year": 2017}, "images": images, "annotations": annotations, "categories": COCO_CATEGORIES}
    if name == "captions":
        del sections["categories"]
    return f"annotations/{name}_val2017.json", json.dumps(sections)


def coco(n):
    images = coco_images(n)
    objects = list(coco_objects(images))
    yield from (picture(f"val2017/{image['file_name']}") for image in images)
    yield coco_file("instances", images, objects)
    points = [
        {**each, "num_keypoints": k % 17, "keypoints": [k + j for j in range(51)]} for k, each in enumerate(objects)
    ]
    yield coco_file("person_keypoints", images, points)
    captions = [
        {"image_id": each["image_id"], "id": each["id"], "caption": f"A café {each['area']}. \n"} for each in objects
    ]
    yield coco_file("captions", images, captions)
    segments = {}
    for each in objects:
        segment = {key: each[key] for key in ("category_id", "iscrowd", "bbox")} | {
            "id": 3226956,
            "area": int(each["area"]),
        }
        segments.setdefault(each["image_id"], []).append(segment)
    panoptic = [{"segments_info": info, "file_name": f"{i:012}.png", "image_id": i} for i, info in segments.items()]
    yield coco_file("panoptic", images, panoptic)


def voc_object(name, corner, extra=""):
    box = f"<xmax>{corner + 40}</xmax><xmin>{corner}</xmin><ymax>{corner + 90}</ymax><ymin>{corner + 7}</ymin>"
    return (
        f"\t<object>\n\t\t<name>{name}</name>\n\t\t<pose>Left</pose>{extra}\n\t\t<bndbox>{box}</bndbox>\n\t</object>\n"
    )


def voc(n):
    """People have parts with boxes of their own, a flag may be absent, and a few corners are fractions."""
    head = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox></part>"
    parts = {part: [f"{year}_{n - i:06}" for i in range(n)] for part, year in (("train", 2008), ("val", 2007))}
    for part, names in {**parts, "trainval": parts["val"] + parts["train"]}.items():
        yield lines(f"ImageSets/Main/{part}.txt", names)
        yield lines(f"ImageSets/Segmentation/{part}.txt", names[1:])
    for i, name in enumerate(parts["train"] + parts["val"]):
        yield picture(f"JPEGImages/{name}.jpg")
        yield picture(f"SegmentationClass/{name}.png", "P")
        objects = [
            voc_object("person", i + 1, f"<truncated>1</truncated><difficult>0</difficult>{head}"),
            voc_object("dog" if i < n else "aeroplane", i + 45.5, "<difficult>1</difficult>"),
        ][i % 3 == 1 :]
        size = "<size><width>500</width><height>375</height></size>"
        yield (
            f"Annotations/{name}.xml",
            f"<annotation>\n\t<filename>{name}.jpg</filename>{size}\n{''.join(objects)}</annotation>\n",
        )


def wider_face(n):
    """An image without faces still has a line of zeros."""
    for part in ("train", "val", "test"):
        names = [f"{('10--People_Marching', '2--Demonstration', '0--Parade')[i % 3]}/{part}_{i}.jpg" for i in range(n)]
        yield from (picture(f"WIDER_{part}/images/{name}") for name in names)
        rows = []
        for i, name in enumerate(names):
            faces = rng_for(name).integers([900, 900, 99, 99, 3, 2, 2, 2, 3, 2], size=((i + 2) % 3, 10)).tolist()
            rows += [name, len(faces), *("".join(f"{value} " for value in face) for face in faces or [[0] * 10])]
        listed = "filelist" if part == "test" else "bbx_gt"
        yield lines(f"wider_face_split/wider_face_{part}_{listed}.txt", names if part == "test" else rows)


def kitti(n):
    kinds = ["Pedestrian", "Car", "Van", "Cyclist", "Truck", "Misc", "Tram", "Person_sitting"]
    unmarked = "DontCare -1 -1 -10 503.89 169.71 590.61 190.13 -1 -1 -1 -1000 -1000 -1000 -10"
    for i in range(n):
        yield from (picture(f"data_object_image_2/{part}/image_2/{i:06}.png") for part in ("training", "testing"))
        numbers = rng_for(str(i)).uniform(-3, 700, (3, 12))
        rows = [f"{kinds[(3 * i + k) % 8]} 0.{k}0 {k} " + " ".join(f"{x:.2f}" for x in numbers[k]) for k in range(3)]
        yield lines(f"data_object_label_2/training/label_2/{i:06}.txt", rows[:1] if i == 3 else [*rows, unmarked])
