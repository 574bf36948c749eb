"""Pascal VOC XML: one file per image."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from rcnn_ops.data.labels import Annotation, Label, class_name, declared_size, flag, number
from rcnn_ops.errors import InputError


def _text(element: ElementTree.Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _label(element: ElementTree.Element) -> Label:
    name = class_name(_text(element, "name"))
    # Taken as they stand, as labelling tools and converters do, and not as 1-based pixel numbers.
    box = tuple(
        number(_text(element, f"bndbox/{key}"), f"<{key}>")
        for key in ("xmin", "ymin", "xmax", "ymax")
    )
    return Label(name, box, difficult=flag(_text(element, "difficult"), "<difficult>"))


def read_voc(path: Path) -> Annotation | None:
    """None for XML of another kind."""
    place = ""
    try:
        root = ElementTree.parse(path).getroot()
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
        if root.tag != "annotation":
            return None
        size = declared_size(_text(root, "size/width"), _text(root, "size/height"))
        # <filename> goes stale when files are renamed, so the XML file's own name outranks it.
        written = _text(root, "filename") or path.stem
        names = [written] if PureWindowsPath(written).stem == path.stem else [path.stem, written]
        annotation = Annotation(path, names, size=size)
        for index, element in enumerate(root.findall("object"), 1):
            place = f"object {index}: "
            annotation.labels.append(_label(element))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: {place}{error}") from error
    return annotation
