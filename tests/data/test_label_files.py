"""What label files may hold, and what happens to the bad ones."""

import json

import numpy as np
import pytest
from PIL import Image

from labelled_folders import (
    ROW,
    coco_document,
    contents,
    photo,
    voc_text,
    write,
    write_coco_of,
    write_images,
    write_tree,
)
from rcnn_ops.data import dataset as dataset_module
from rcnn_ops.data import read_dataset
from rcnn_ops.errors import InputError


@pytest.mark.parametrize(
    ("keys", "rest"),
    [
        ("", "0.93"),
        ("", "17"),
        ("kpt_shape: [2, 2]", ".65 .5 .75 .7"),
        ("kpt_shape: [2, 3]", ".65 .5 2 .75 .7 2"),
        ("kpt_shape: [2, 3]", ".65 .5 2 .75 .7 2 0.93"),
    ],
)
def test_what_follows_a_yolo_box(tmp_path, keys, rest):
    photo(tmp_path / "a.png", (200, 100))
    write(tmp_path / "a.txt", f"0 .7 .6 .2 .4 {rest}")
    write(tmp_path / "data.yaml", f"names: [cat]\n{keys}")
    assert contents(read_dataset(tmp_path)) == {"a": [("cat", 120, 40, 160, 80)]}


def test_a_size_one_pixel_off(tmp_path):
    photo(tmp_path / "a.png", (80, 50))
    write(tmp_path / "a.xml", voc_text([("cat", 0, 0, 81, 49)], (81, 49)))
    (image,) = read_dataset(tmp_path).images
    assert (image.width, image.height, image.boxes.tolist()) == (80, 50, [[0, 0, 80, 49]])


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_a_category_that_only_groups_others_is_no_class(tmp_path, parent):
    write_images(tmp_path)
    document = coco_document()
    document["categories"] += [{"id": 20, "name": "unused"}]
    document["categories"] = [one | {"supercategory": parent} for one in document["categories"]]
    document["categories"] += [{"id": 99, "name": parent, "supercategory": "none"}]
    write(tmp_path / "_annotations.coco.json", json.dumps(document))
    dataset = read_dataset(tmp_path)
    assert (dataset.class_names, dataset.category_ids) == (["cat", "dög", "unused"], [0, 17, 20])


def test_spellings_of_a_class_are_merged_and_mentioned(tmp_path):
    photo(tmp_path / "a.png")
    names = "Tabby cat", "tabby cat", "tabby cat", "tabby\xa0cat", "A", "a"
    write(tmp_path / "a.xml", voc_text([(name, 1, 1, 9, 9) for name in names]))
    dataset = read_dataset(tmp_path)
    assert dataset.class_names == ["A", "a", "tabby cat"]
    assert dataset.images[0].labels.tolist() == [3, 3, 3, 3, 1, 2]
    assert "'Tabby cat' is read as 'tabby cat'" in dataset.summary()


@pytest.mark.parametrize("form", ["voc", "coco"])
def test_boxes_from_0_to_1(tmp_path, form):
    photo(tmp_path / "a.png")
    write(tmp_path / "a.xml", voc_text([("cat", 0.1, 0.1, 0.3, 0.5)]))
    path = write_coco_of(tmp_path / "labels.json", "a.png")
    write(path, path.read_text().replace("[1, 2, 3, 4]", "[0.1, 0.1, 0.2, 0.4]"))
    with pytest.raises(InputError, match="from 0 to 1, expected pixels"):
        read_dataset(tmp_path, labels=form)


@pytest.mark.parametrize(
    ("name", "encoding", "declared"), [("dög", "cp1252", 0), ("小狗", "gbk", 0), ("小狗", "gbk", 1)]
)
def test_xml_in_another_encoding(tmp_path, name, encoding, declared):
    photo(tmp_path / "a.png")
    text = f'<?xml version="1.0" encoding="{encoding}"?>' * declared + voc_text(
        [(name, 1, 1, 9, 9)]
    )
    (tmp_path / "a.xml").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match=r"a\.xml: its encoding is not UTF-8"):
        read_dataset(tmp_path)


def many(root, count):
    for index in range(count):
        write_tree(root, f"images/{index}.jpg", f"labels/{index}.txt")


@pytest.mark.parametrize("yaml", ["names: [cat]", "train: images\nnames: [cat]"])
def test_a_few_bad_files_are_skipped_and_all_named(tmp_path, yaml):
    many(tmp_path, 50)
    write(tmp_path / "data.yaml", yaml)
    (tmp_path / "images/1.jpg").unlink()
    (tmp_path / "images/2.jpg").unlink()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (50, 80), np.uint8)).save(
        cut := tmp_path / "images/3.jpg"
    )
    cut.write_bytes(cut.read_bytes()[:-200])
    write(tmp_path / "labels/4.txt", ROW + "0 1 2")
    write(tmp_path / "images/new.heic", "not to be decoded")
    dataset = read_dataset(tmp_path)
    names = sorted(file.path.name for file in dataset.skipped_files)
    assert names == ["1.txt", "2.txt", "3.jpg", "4.txt", "new.heic"]
    assert all(len(image.boxes) == 1 for image in dataset.images)
    assert "46 images, 46 boxes, 1 classes, 5 bad files skipped" in dataset.summary()

    write(tmp_path / "labels/5.txt", "cat")
    with pytest.raises(InputError, match="over a tenth") as error:
        read_dataset(tmp_path)
    assert all(name in str(error.value) for name in [*names, "5.txt"])


def test_a_bad_coco_entry_costs_only_its_image(tmp_path):
    many(tmp_path, 30)
    path = write_coco_of(tmp_path / "a.json", *(f"{index}.jpg" for index in range(31)))
    document = json.loads(path.read_text())
    document["annotations"] += [{"image_id": 0, "category_id": 1}, {"image_id": 99}]
    dataset = read_dataset(write(path, json.dumps(document)))
    assert sorted(image.image_id for image in dataset.images) == [*range(1, 30)]
    reasons = " ".join(file.reason for file in dataset.skipped_files)
    assert all(part in reasons for part in ("bbox is missing", "image_id 99", "30.jpg is not"))


def test_bad_files_of_another_split_do_not_count(tmp_path):
    write_tree(tmp_path, "{train,val}/a.{jpg,xml}", "val/b.xml")
    assert not read_dataset(tmp_path, "train").skipped_files


def test_a_stale_filename_does_not_take_another_image(tmp_path):
    for index in range(10):
        write_tree(tmp_path, f"{index}.{{png,xml}}")
    write(tmp_path / "gone.xml", voc_text([("cat", 1, 1, 9, 9)]).replace("stale", "0"))
    dataset = read_dataset(tmp_path)
    assert contents(dataset)["0"] == [("cat", 10, 5, 30, 25)]
    assert [file.path.name for file in dataset.skipped_files] == ["gone.xml"]


def test_a_hopeless_folder_is_refused_without_checking_it_all(tmp_path, monkeypatch):
    for index in range(300):
        write(tmp_path / f"{index}.jpg", "a pointer to a file that was never fetched")
        write(tmp_path / f"{index}.txt", ROW)
    checked, check = [], dataset_module.check_image
    monkeypatch.setattr(dataset_module, "check_image", lambda p: checked.append(p) or check(p))
    with pytest.raises(InputError, match="and more"):
        read_dataset(tmp_path)
    assert len(checked) == 101


def test_rotated_boxes_are_refused_by_name(tmp_path):
    photo(tmp_path / "images/a.png")
    write(tmp_path / "annfiles/a.txt", "10 10 30 12 29 22 9 20 car 0")
    with pytest.raises(InputError, match="rotated box in DOTA's format"):
        read_dataset(tmp_path)
