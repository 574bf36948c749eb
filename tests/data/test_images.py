import itertools
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from labelled_folders import voc_text, write
from rcnn_ops.data import find_photos, proposals, read_dataset, read_image
from rcnn_ops.data.examples import load_example, shuffled_keys

GREY = np.arange(240, dtype=np.uint8).reshape(12, 20)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "16"])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_every_mode_gives_the_same_pixels(tmp_path, mode, suffix):
    image = (
        Image.fromarray(GREY.astype(np.uint16) * 257)
        if mode == "16"
        else Image.fromarray(GREY).convert(mode)
    )
    image.save(tmp_path / f"é{suffix}")
    assert read_image(tmp_path / f"é{suffix}").equal(torch.from_numpy(GREY).expand(3, -1, -1))


@pytest.mark.parametrize("stuck_pixel", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 4095), (0, 255), (7000, 8000), (-1000, 3000)])
def test_deep_images_keep_their_contrast(tmp_path, low, high, stuck_pixel):
    ramp = np.linspace(low, high, 4096).astype(np.uint16 if low >= 0 else np.int32).reshape(64, 64)
    ramp[-1, 9] = 65535 if stuck_pixel else ramp[-1, 9]
    Image.fromarray(ramp).save(path := tmp_path / ("a.png" if low >= 0 else "a.tif"))
    expected = torch.linspace(0, 255, 4096).view(64, 64)
    assert (read_image(path) - expected)[:, :-1].abs().max() <= 2


def test_deep_colour_keeps_its_contrast(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    pixels = np.arange(4096).reshape(64, 64, 1) // [1, 2, 4]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = b"IHDR" + struct.pack(">IIBBBBB", 64, 64, 16, 2, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    read = read_image(tmp_path / "a.png").permute(1, 2, 0).numpy()
    assert np.abs(read - pixels * 255 / 4095).max() < 1


def test_transparency_and_rotation(tmp_path):
    exif, image = Image.Exif(), Image.new("RGBA", (2, 1))
    exif[0x0112] = 6  # a quarter turn clockwise
    image.putpixel((0, 0), (9, 9, 9, 255))
    image.save(tmp_path / "a.png", exif=exif)
    assert read_image(tmp_path / "a.png")[0].tolist() == [[9], [255]]
    assert read_image(tmp_path / "a.png", upright=False)[0].tolist() == [[9, 255]]


def test_no_photo_is_passed_over_unsaid(tmp_path):
    page = Image.fromarray(GREY)
    page.save(tmp_path / "a.gif")
    page.save(tmp_path / "b.tif", save_all=True, append_images=[page, page])
    (tmp_path / "c.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    write(tmp_path / "notes.txt", "not a photo")
    photos, skipped = find_photos(tmp_path)
    assert [photo.name for photo in photos] == ["a.gif", "b.tif"]
    assert [file.path.name for file in skipped] == ["b.tif", "c.HEIC"]
    assert "3 pages" in skipped[0].reason
    assert find_photos(tmp_path / "a.gif") == ([tmp_path / "a.gif"], [])


def photo_with_one_box(folder, shade=255):
    image = Image.new("RGB", (800, 400))
    image.paste((shade,) * 3, (80, 40, 240, 200))
    image.save(folder / "a.jpg")
    write(folder / "a.xml", voc_text([("a", 80, 40, 240, 200)], (800, 400)))
    return read_dataset(folder).images[0]


def test_boxes_follow_a_reduced_and_mirrored_image(tmp_path):
    pixels, target, found = load_example(
        photo_with_one_box(tmp_path), 50, least_side=100, flip=True
    )
    assert pixels.shape == (3, 100, 200)
    assert target["boxes"].tolist() == [[140, 10, 180, 50]]
    assert pixels[:, 10:50, 140:180].float().mean() > 250
    assert (found - target["boxes"]).abs().amax(1).min() < 1


def test_proposals_are_cached_by_content_and_settings(tmp_path, monkeypatch):
    searches, search = [], proposals.tiles.search
    monkeypatch.setattr(proposals.tiles, "search", lambda *a: searches.append(a) or search(*a))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    image = photo_with_one_box(tmp_path)
    assert proposals.cached_proposals(image, 9).equal(proposals.cached_proposals(image, 9))
    assert len(searches) == 1
    proposals.cached_proposals(image, 5)
    proposals.cached_proposals(photo_with_one_box(tmp_path, 99), 5)
    assert len(searches) == 3


def test_the_order_of_images_resumes_where_it_stopped():
    whole = list(itertools.islice(shuffled_keys(7, True, 1, 0), 21))
    assert list(itertools.islice(shuffled_keys(7, True, 1, 9), 12)) == whole[9:]
    assert sorted(index for index, _ in whole[7:14]) == [*range(7)]
    assert whole[:7] != whole[7:14]
