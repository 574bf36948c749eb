import pytest

from labelled_folders import write_images, write_voc


@pytest.fixture
def photos(tmp_path):
    write_images(tmp_path / "photos")
    write_voc(tmp_path / "photos")
    return tmp_path / "photos"
