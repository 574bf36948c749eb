import json
import shutil

import pytest
from PIL import Image

from labelled_folders import (
    OBJECTS,
    coco_document,
    contents,
    voc_text,
    write,
    write_coco,
    write_images,
    write_voc,
    write_yolo,
)
from rcnn_ops.data import read_dataset
from rcnn_ops.errors import InputError


def devkit(root):
    root /= "VOCdevkit/VOC2007"
    write_images(root / "JPEGImages")
    write_images(root / "SegmentationClass", ".png")
    write_voc(root / "Annotations")
    write(
        root / "Annotations/other.xml", voc_text(OBJECTS["one"])
    )  # of another split, without its image
    write(root / "ImageSets/Main/train.txt", "\ufeffone\r\n\r\ntvå \r\nempty")
    write(root / "ImageSets/Layout/train.txt", "one 1")


def label_img(root):
    write_images(root, ".JPG")
    write_voc(root, skip=["empty"])
    write(root / "._one.xml", "\0")
    write(root / "project.xml", "<project/>")


def voc_by_folder(root):
    for split in ("Train", "valid"):
        write_images(root / split / "imgs", ".png")
        write_voc(root / split / "xml")


def coco_official(root):
    for split in ("train2017", "val2017"):
        write_images(root / split)
        write_coco(root / f"annotations/instances_{split}.json")
        write(root / f"annotations/captions_{split}.json", '{"images": []}')


def coco_beside_images(root):
    for split in ("train", "test"):
        write_images(root / split)
        write_coco(root / split / "_annotations.coco.json", "C:\\photos\\")


def ultralytics(root):
    for split in ("train", "val"):
        write_images(root / "images" / split)
        write_yolo(root / "labels" / split)
    write(root / "data.yaml", "train: images/train\nnames:\n  0: cat\n  1: dög\n")
    write(root / "README.txt", "Exported 2.0")


def darknet(root):
    write_images(root / "obj")
    write_yolo(root / "obj")
    write(root / "obj.names", "cat\ndög\n\n")
    write(root / "train.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in OBJECTS))


@pytest.mark.parametrize(
    "layout",
    [devkit, label_img, voc_by_folder, coco_official, coco_beside_images, ultralytics, darknet],
)
def test_every_layout_gives_the_same_labels(layout, tmp_path):
    layout(tmp_path / "données")
    dataset = read_dataset(tmp_path / "données", default_splits=["train"])
    assert contents(dataset) == OBJECTS
    assert len(dataset.images) == 3
    assert dataset.class_names == ["cat", "dög"]
    assert not any(
        word in str(image.path.relative_to(tmp_path))
        for image in dataset.images
        for word in ("val", "test", "Segm")
    )


def test_a_label_file_can_be_named_directly(tmp_path):
    coco_official(tmp_path / "a")
    ultralytics(tmp_path / "b")
    dataset = read_dataset(tmp_path / "a/annotations/instances_val2017.json")
    assert {image.path.parent.name for image in dataset.images} == {"val2017"}
    assert dataset.category_ids == [0, 17]
    assert contents(read_dataset(tmp_path / "b/data.yaml", "valid")) == OBJECTS


def test_awkward_boxes(tmp_path):
    write_images(tmp_path)
    objects = [("a", 30, 20, 10, 5), ("a", -5, 0, 99, 9), ("a", 7, 7, 7, 9), ("a", 90, 0, 95, 9)]
    write(tmp_path / "one.xml", voc_text(objects, (0, 0), "<difficult>1</difficult>"))
    dataset = read_dataset(tmp_path)
    assert contents(dataset)["one"] == [("a", 0, 0, 80, 9), ("a", 10, 5, 30, 20)]
    assert "2 difficult or crowd boxes, 2 zero-size boxes skipped" in dataset.summary()


def test_crowds(tmp_path):
    write_images(tmp_path)
    document = coco_document()
    document["annotations"][1]["iscrowd"] = 1
    (tmp_path / "labels.json").write_text(json.dumps(document), encoding="utf-16")
    assert [image.crowd.tolist() for image in read_dataset(tmp_path).images] == [
        [],
        [False, True],
        [False],
    ]


@pytest.mark.parametrize(
    ("declared", "upright"), [((50, 80), True), ((0, 0), True), ((80, 50), False)]
)
def test_labels_made_with_and_without_exif_rotation(tmp_path, declared, upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 50)).save(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "a.xml", voc_text([("a", 0, 0, 80, 80)], declared))
    (image,) = read_dataset(tmp_path).images
    assert image.upright == upright
    assert image.boxes.tolist() == [[0, 0, 50, 80] if upright else [0, 0, 80, 50]]


def truncate(path):
    path.write_bytes(path.read_bytes()[:-300])


def replace(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        (
            label_img,
            lambda r: truncate(r / "one.JPG"),
            "one.JPG: cannot read this image: .*truncated",
        ),
        (label_img, lambda r: (r / "one.JPG").unlink(), "one.xml: its image .* is not under"),
        (
            label_img,
            lambda r: replace(r / "två.xml", "</annotation>", ""),
            "två.xml: no element found",
        ),
        (
            label_img,
            lambda r: replace(r / "one.xml", "30.5", "30,5"),
            "one.xml: object 1: <xmax> is '30,5'",
        ),
        (label_img, lambda r: replace(r / "one.xml", "80", "160"), "160 x 50, but .*resized after"),
        (label_img, write_yolo, r"holds Pascal VOC .* and YOLO .*--labels voc\|yolo"),
        (devkit, lambda r: next(r.rglob("one.xml")).unlink(), "one.xml is missing"),
        (
            devkit,
            lambda r: [p.unlink() for p in r.rglob("one.*g")],
            "train.txt: its image one is not",
        ),
        (
            coco_beside_images,
            lambda r: truncate(r / "train/_annotations.coco.json"),
            "coco.json: not valid COCO",
        ),
        (
            coco_beside_images,
            lambda r: replace(r / "train/_annotations.coco.json", 'y_id": 17', 'y_id": 5'),
            r"annotations\[1\].*category_id 5",
        ),
        (ultralytics, lambda r: (r / "images/train/one.jpg").unlink(), "train/one.txt: its image"),
        (
            darknet,
            lambda r: write(r / "obj/one.txt", "\n2 .5 .5 .1 .1"),
            "one.txt: line 2: the class is 2",
        ),
        (darknet, lambda r: write(r / "obj/one.txt", "0 40 25 10 10"), "line 1: it has pixels"),
        (darknet, lambda r: write(r / "train.txt", "\n"), "train.txt is empty"),
        (ultralytics, lambda r: write(r / "data.yaml", ""), "data.yaml is empty"),
        (ultralytics, lambda r: replace(r / "data.yaml", "cat", ""), "a class has no name"),
        (darknet, lambda r: write(r / "classes.txt", "dög\ncat"), "give different class names"),
        (
            darknet,
            lambda r: shutil.rmtree(r / "obj"),
            "holds no Pascal VOC XML, COCO JSON or YOLO text",
        ),
    ],
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, layout, damage, message):
    layout(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path, default_splits=["train"])


def test_coco_keeps_its_ids_and_scores_ignored_boxes_as_pycocotools_does(tmp_path):
    write_images(tmp_path)
    document = coco_document()
    document["annotations"][1]["ignore"] = 1
    write(tmp_path / "labels.json", json.dumps(document))
    dataset = read_dataset(tmp_path)
    assert {i.path.stem: i.image_id for i in dataset.images} == {"one": 0, "två": 9, "empty": 18}
    assert not any(image.ignored.any() for image in dataset.images)
    assert not dataset.has_splits


def test_all_takes_every_split(tmp_path):
    ultralytics(tmp_path)
    write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dög]")
    dataset = read_dataset(tmp_path, "all", default_splits=["train"])
    assert (len(dataset.images), dataset.split, dataset.splits) == (6, None, ["train", "val"])


def test_an_unknown_split(tmp_path):
    ultralytics(tmp_path)
    with pytest.raises(InputError, match="has no split 'test'"):
        read_dataset(tmp_path, "test")


def test_real_labels_agree_in_all_three_formats(shared_data, tmp_path):
    shutil.copytree(
        shared_data / "voc100_labels", tmp_path / "labels", copy_function=shutil.copyfile
    )
    for image in json.loads(next(tmp_path.rglob("*.json")).read_text())["images"]:
        Image.new("L", (image["width"], image["height"])).save(tmp_path / image["file_name"])
    voc, coco, yolo = (read_dataset(tmp_path, labels=form) for form in ("voc", "coco", "yolo"))
    assert contents(voc) == contents(coco) == contents(yolo)
    assert "100 images, 273 boxes, 20 classes, 38 difficult" in voc.summary()


@pytest.mark.parametrize(
    ("name", "split", "expected"),
    [
        ("bccd", None, "364 images, 4,886 boxes, 3 classes, 2 zero-size"),
        ("raccoon", "test", "40 images"),
    ],
)
def test_real_datasets(shared_data, name, split, expected):
    assert expected in read_dataset(shared_data / name, split).summary()


def test_two_images_of_one_stem(tmp_path):
    write_images(tmp_path)
    write_images(tmp_path, ".png")
    write(tmp_path / "one.xml", voc_text(OBJECTS["one"]))
    with pytest.raises(InputError, match=r"could be .*one\.jpg or .*one\.png"):
        read_dataset(tmp_path)
    replace(tmp_path / "one.xml", "stale", "one")
    assert [image.path.name for image in read_dataset(tmp_path).images if len(image.boxes)] == [
        "one.png"
    ]


def test_an_ambiguous_label_file_is_refused_if_its_image_may_be_listed(tmp_path):
    for name in ("a/1.png", "b/1.png", "a/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (20, 20)).save(tmp_path / name)
    (tmp_path / "labels").mkdir()
    for stem in "12":
        (tmp_path / f"labels/{stem}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (tmp_path / "train.txt").write_text("a/1.png\na/2.png\n")
    (tmp_path / "val.txt").write_text("a/2.png\n")
    with pytest.raises(InputError, match=r"1\.txt: 1.* could be"):
        read_dataset(tmp_path, "train")
    assert len(read_dataset(tmp_path, "val").images) == 1


def test_unnamed_yolo_classes_keep_their_numbers(tmp_path):
    Image.new("RGB", (20, 20)).save(tmp_path / "one.png")
    (tmp_path / "one.txt").write_text("".join(f"{n} 0.5 0.5 0.4 0.4\n" for n in (10, 0, 2)))
    dataset = read_dataset(tmp_path)
    assert (dataset.class_names, dataset.category_ids) == (["0", "2", "10"], [1, 3, 11])
