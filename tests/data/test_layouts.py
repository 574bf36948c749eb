"""Which images are read, for which split, from the trees that tools and people make."""

import json

import pytest

from labelled_folders import paths_of, photo, write, write_coco_of, write_tree
from rcnn_ops.data import pairing, read_dataset
from rcnn_ops.errors import InputError

TRAINING, SCORING = ("train", "trainval"), ("test", "val")


@pytest.fixture(params=["data", "training_data/test", "val2017/images/x"])
def root(request, tmp_path):
    """The data is always `tmp_path`; a wrapper around the files changes nothing."""
    return tmp_path / request.param


def used(data, root):
    """The images that training and scoring take by default."""
    return [
        paths_of(read_dataset(data, default_splits=splits), root) for splits in (TRAINING, SCORING)
    ]


def sites(root):
    write_tree(root, "images/site{A,B,C,D}/1.jpg", "labels/site{A,B,C,D}/1.txt")


@pytest.mark.parametrize("named", [True, False])
def test_a_yaml_gives_lists_of_folders(tmp_path, root, named):
    sites(root)
    yaml = write(root / "a.yaml", "train: [images/siteA, images/siteB]\nval: images/siteC\nnc: 1")
    data = yaml if named else tmp_path
    assert used(data, root) == [
        ["images/siteA/1.jpg", "images/siteB/1.jpg"],
        ["images/siteC/1.jpg"],
    ]
    everything = read_dataset(data, "all")
    assert len(everything.images) == 3
    assert "left out, having no labels or no split: 1 in" in everything.summary()


def test_a_yaml_gives_list_files(tmp_path, root):
    sites(root)
    write(root / "a.txt", "./images/siteA/1.jpg\nC:\\Users\\me\\images\\siteD\\1.jpg\n")
    write(root / "b.txt", f"{root}/images/siteB/1.jpg")
    write(root / "data.yaml", "path: ./\ntrain: a.txt\nvalidation: b.txt\ntest:\nnames: [cat]")
    assert used(tmp_path, root) == [
        ["images/siteA/1.jpg", "images/siteD/1.jpg"],
        ["images/siteB/1.jpg"],
    ]


@pytest.mark.parametrize(
    "keys",
    [
        "path: pets\ntrain: images/a\nval: images/b",
        "path: /Users/someone/project/pets\ntrain: images/a\nval: images/b",
        "path: D:\\project\\pets\ntrain: images\\a\nval: images\\b",
        "path: ../datasets/pets\ntrain: images/a\nval: images/b\ntest: null",
        "train: /content/drive/pets/images/a\nval: /content/drive/pets/images/b",
        "train: ../pets/images/a\nval: ../pets/images/b\ntest: ../pets/images/absent",
    ],
)
def test_a_yaml_finds_its_own_data_and_no_other(tmp_path, keys):
    write_tree(tmp_path, "{pets,cars}/images/{a,b}/1.jpg", "{pets,cars}/labels/{a,b}/1.txt")
    yaml = write(tmp_path / "data.yaml", keys + "\nnames: [cat]")
    for data in (yaml, tmp_path):
        assert used(data, tmp_path) == [["pets/images/a/1.jpg"], ["pets/images/b/1.jpg"]]
        assert len(read_dataset(data, "all").images) == 2


def test_a_yaml_may_point_outside_its_folder(tmp_path):
    sites(tmp_path / "far")
    text = f"path: {tmp_path}/far\ntrain: images/siteA\nval: images/siteB\nnames: [cat]"
    yaml = write(tmp_path / "configs/data.yaml", text)
    assert used(yaml, tmp_path / "far") == [["images/siteA/1.jpg"], ["images/siteB/1.jpg"]]


@pytest.mark.parametrize("keys", ["path: pets\ntrain: images", "train: [cars/images, pets/images]"])
def test_a_yaml_whose_folder_is_missing(tmp_path, keys):
    write_tree(tmp_path, "cars/images/1.jpg", "cars/labels/1.txt")
    with pytest.raises(InputError, match=r"pets/images.* does not exist"):
        read_dataset(write(tmp_path / "data.yaml", keys + "\nnames: [cat]"), "train")


def test_a_yaml_that_scores_on_its_training_images_has_no_splits(tmp_path):
    sites(tmp_path)
    write(tmp_path / "data.yaml", "train: images\nval: images\nnames: [cat]")
    assert not read_dataset(tmp_path, default_splits=TRAINING).has_splits


def test_two_yamls_that_differ(tmp_path):
    sites(tmp_path)
    for site in "AB":
        write(tmp_path / f"{site}.yaml", f"train: images/site{site}\nnames: [cat]")
    with pytest.raises(InputError, match="give different splits"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("tree", "training", "scoring"),
    [
        ("images/{train,val}/1.jpg labels/{train,val}/1.txt", "images/train", "images/val"),
        ("{train,valid}/images/1.jpg {train,valid}/labels/1.txt", "train/images", "valid/images"),
        ("{,test/}images/1.jpg {,test/}labels/1.txt", "images", "test/images"),
        ("{images,test}/1.{jpg,xml}", "images", "test"),
        ("{,test/}raw/1.jpg {,test/}xml/1.xml", "raw", "test/raw"),
        ("{train,val}_imgs/1.jpg {train,val}_ann/1.xml", "train_imgs", "val_imgs"),
        ("obj_{train,valid}_data/1.{jpg,txt}", "obj_train_data", "obj_valid_data"),
        ("{train,val}/train/1.{jpg,xml}", "train/train", "val/train"),
        ("images/{train,val,test}/1.jpg labels/{train,val}/1.txt", "images/train", "images/val"),
        ("{train,val}/1.{jpg,xml} test/2.jpg", "train", "val"),
        ("images/{train,val}/1.jpg labels{,_old}/{train,val}/1.txt", "images/train", "images/val"),
    ],
)
def test_splits_by_folder(tmp_path, root, tree, training, scoring):
    write_tree(root, *tree.split())
    assert used(tmp_path, root) == [[f"{training}/1.jpg"], [f"{scoring}/1.jpg"]]


@pytest.mark.parametrize("classes", ["bus,car,train", "beaker,flask,test_tube"])
def test_a_class_is_not_taken_for_a_split(tmp_path, root, classes):
    write_tree(root, f"{{{classes}}}/1.{{jpg,xml}}")
    dataset = read_dataset(tmp_path, default_splits=TRAINING)
    assert (len(dataset.images), dataset.has_splits) == (3, False)


def test_a_split_may_have_any_name(tmp_path):
    write_tree(tmp_path, "site{A,B}_images/1.jpg", "site{A,B}_labels/1.txt")
    write(tmp_path / "fold1.txt", "siteA_images/1.jpg")
    assert paths_of(read_dataset(tmp_path, "siteB"), tmp_path) == ["siteB_images/1.jpg"]
    assert paths_of(read_dataset(tmp_path, "fold1"), tmp_path) == ["siteA_images/1.jpg"]


def test_the_coco_download(tmp_path, root):
    write_tree(root, "{train,val,test}2017/1.jpg", "annotations/panoptic_val2017/1.png")
    for task in ("instances", "stuff", "panoptic", "person_keypoints"):
        for split in ("train", "val"):
            write_coco_of(root / f"annotations/{task}_{split}2017.json", "1.jpg")
    unlabelled = {"images": [{"id": 1, "file_name": "1.jpg"}], "categories": []}
    for name in ("image_info_test2017", "test"):
        write(root / f"annotations/{name}.json", json.dumps(unlabelled))
    assert used(tmp_path, root) == [["train2017/1.jpg"], ["val2017/1.jpg"]]
    assert paths_of(read_dataset(tmp_path, "val2017"), root) == ["val2017/1.jpg"]
    named = read_dataset(root / "annotations/instances_val2017.json")
    assert paths_of(named, root) == ["val2017/1.jpg"]


def test_other_coco_splits_are_not_parsed(tmp_path):
    write_tree(tmp_path, "images/1.jpg")
    write_coco_of(tmp_path / "val.json", "1.jpg")
    write(tmp_path / "train.json", '{"images": [{"cut off')
    assert read_dataset(tmp_path, "val").splits == ["train", "val"]


def test_a_coco_file_of_everything_beside_one_for_testing(tmp_path, root):
    write_tree(root, "images/{1,2}.jpg")
    write_coco_of(root / "everything.json", "1.jpg", "2.jpg")
    write_coco_of(root / "test.json", "2.jpg")
    assert used(tmp_path, root) == [["images/1.jpg"], ["images/2.jpg"]]
    assert len(read_dataset(tmp_path, "all").images) == 2


def test_an_exact_path_wins(tmp_path):
    write_tree(tmp_path, "{1/2,2/1,1,train/1/2}/a.jpg")
    write_coco_of(tmp_path / "labels.json", "1/2/a.jpg", "2\\1\\a.jpg", "./1/a.jpg")
    assert paths_of(read_dataset(tmp_path), tmp_path) == ["1/2/a.jpg", "1/a.jpg", "2/1/a.jpg"]


def test_a_devkit_whose_test_labels_are_withheld(tmp_path, root):
    write_tree(root, "JPEGImages/{1,2,3}.jpg", "Annotations/{1,2}.xml")
    for split, stem in (("train", "1"), ("val", "2"), ("test", "3")):
        write(root / f"ImageSets/Main/{split}.txt", stem)
    assert used(tmp_path, root) == [["JPEGImages/1.jpg"], ["JPEGImages/2.jpg"]]
    assert len(read_dataset(tmp_path, "all").images) == 2


@pytest.mark.parametrize("line", ["b c.jpg 1", "b c  1", "b c.jpg xml/b c.xml", '"b c.jpg",cat'])
def test_list_lines_with_more_than_a_name(tmp_path, line):
    write_tree(tmp_path, "{a,b c}.{jpg,xml}")
    write(tmp_path / "train.txt", line)
    assert paths_of(read_dataset(tmp_path, "train"), tmp_path) == ["b c.jpg"]


@pytest.mark.parametrize("copies", ["AnnotationsVisualization", "found", "JPEGImages/found"])
def test_drawn_copies_are_never_read(tmp_path, root, copies):
    stems = "{" + ",".join("abcdefghijk") + "}"
    write_tree(root, f"{{JPEGImages,{copies}}}/{stems}.jpg", f"Annotations/{stems}.xml")
    assert {image.path.parent.name for image in read_dataset(tmp_path).images} == {"JPEGImages"}
    (root / "JPEGImages/a.jpg").unlink()
    dataset = read_dataset(tmp_path)
    assert {image.path.parent.name for image in dataset.images} == {"JPEGImages"}
    assert [file.path.name for file in dataset.skipped_files] == ["a.xml"]


def test_the_output_of_detect_is_never_read(tmp_path):
    write_tree(tmp_path, "{raw,found}/1.jpg", "xml/1.xml")
    write(tmp_path / "found/detections.json", '[{"bbox": [1, 2, 3, 4], "category_name": "cat"}]')
    assert paths_of(read_dataset(tmp_path), tmp_path) == ["raw/1.jpg"]


@pytest.mark.parametrize("yaml", ["", "train: images/train\nval: images/val\nnames: [cat]"])
def test_a_folder_of_backgrounds(tmp_path, root, yaml):
    write_tree(root, "images/{train,val}/1.jpg", "labels/{train,val}/1.txt")
    write_tree(root, "images/train/background/2.jpg")
    if yaml:
        write(root / "data.yaml", yaml)
    assert [len(image.boxes) for image in read_dataset(tmp_path, "train").images] == [1, 0]


def test_photos_without_labels_are_mentioned(tmp_path):
    write_tree(tmp_path, "done/1.{jpg,xml}", "to_do/{2,3}.jpg")
    assert f"no split: 2 in {tmp_path / 'to_do'}" in read_dataset(tmp_path).summary()


@pytest.mark.parametrize(("images", "labels"), [("images", "labels"), ("x", "x"), ("raw", "boxes")])
def test_reused_names_are_paired_without_comparing_folders(tmp_path, monkeypatch, images, labels):
    for clip in range(30):
        for frame in range(3):
            photo(tmp_path / f"{images}/clip{clip}/{frame}.png", (clip + 10, 10))
            if clip < 20:
                write(tmp_path / f"{labels}/clip{clip}/{frame}.txt", f"{clip} .5 .5 1 1")
    (tmp_path / f"{images}/clip3/1.png").unlink()
    compared, preferring = [], pairing._preferring
    monkeypatch.setattr(
        pairing,
        "_preferring",
        lambda paths, *tests: compared.extend(paths) or preferring(paths, *tests),
    )
    dataset = read_dataset(tmp_path)
    assert len(compared) < 2 * 60  # ranking the namesakes would be quadratic
    assert len(dataset.images) == 59
    assert all(image.labels.tolist() == [image.width - 9] for image in dataset.images)
    assert [file.path for file in dataset.skipped_files] == [tmp_path / f"{labels}/clip3/1.txt"]


def test_a_layout_that_cannot_be_paired_is_refused_at_once(tmp_path):
    write_tree(tmp_path, "{a,b,c,d,e,f,g,h,i}/1.jpg", "labels/1.txt")
    with pytest.raises(InputError, match=r"^\S+1\.txt: 1 could be \S+a/1\.jpg or \S+b/1\.jpg"):
        read_dataset(tmp_path)


def test_other_tools_files_are_left_alone(tmp_path):
    write_tree(tmp_path, "images/1.jpg", "labels/1.txt")
    write(tmp_path / "classes.txt", "stale")
    write(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "stale"}], "info": {}}')
    write(tmp_path / "compose.yaml", "a: {{ template }}\n---\nb: 1")
    assert read_dataset(tmp_path).class_names == ["stale"]
    yaml = write(tmp_path / "data.yaml", "train: images\nnames: [cat]")
    assert read_dataset(yaml).class_names == ["cat"]


@pytest.mark.parametrize("photos", ["images", "raw"])
def test_a_mask_never_stands_in_for_a_photo(tmp_path, photos):
    stems = "{" + ",".join("abcdefghijk") + "}"
    write_tree(tmp_path, f"{{{photos},masks}}/{stems}.png", f"boxes/{stems}.txt")
    (tmp_path / photos / "a.png").unlink()
    dataset = read_dataset(tmp_path)
    assert {image.path.parent.name for image in dataset.images} == {photos}
    assert [file.path.name for file in dataset.skipped_files] == ["a.txt"]


@pytest.mark.parametrize(("images", "labels"), [("images", "labels"), ("raw", "boxes")])
def test_an_unlabelled_clip_never_stands_in_for_a_missing_one(tmp_path, images, labels):
    clips = ",".join(f"clip{number}" for number in range(10))
    write_tree(tmp_path, f"{images}/{{{clips},new}}/1.png", f"{labels}/{{{clips},lost}}/1.txt")
    dataset = read_dataset(tmp_path)
    assert len(dataset.images) == 10
    assert [file.path for file in dataset.skipped_files] == [tmp_path / labels / "lost/1.txt"]


def test_folders_that_differ_only_in_case(tmp_path):
    for number, letter in enumerate("Aa"):
        photo(tmp_path / f"Images/{letter}/1.png")
        write(tmp_path / f"labels/{letter}/1.txt", f"{number} .5 .5 1 1")
    found = {i.path.parent.name: i.labels.tolist() for i in read_dataset(tmp_path).images}
    assert found == {"A": [1], "a": [2]}


def test_coco_keypoints_give_boxes_if_nothing_else_does(tmp_path):
    write_tree(tmp_path, "val2017/1.jpg")
    write_coco_of(tmp_path / "annotations/person_keypoints_val2017.json", "1.jpg")
    assert paths_of(read_dataset(tmp_path), tmp_path) == ["val2017/1.jpg"]
