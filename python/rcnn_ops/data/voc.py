"""Pascal VOC XML: one file per image."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from rcnn_ops.data.labels import (
    NOT_UTF8,
    Annotation,
    Label,
    class_name,
    declared_size,
    flag,
    number,
    read_text,
)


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


def _parse(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (ValueError, LookupError) as error:  # it declares an encoding that the parser lacks
        raise ValueError(NOT_UTF8) from error
    except ElementTree.ParseError as error:
        read_text(path)  # names the cause, where the parser only says "not well-formed"
        raise ValueError(error) from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
    return root


def read_voc(path: Path) -> Annotation:
    annotation = Annotation(path, [path.stem])
    place = ""
    try:
        root = _parse(path)
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, expected <annotation>")
        # <filename> goes stale when files are renamed, so the XML file's own name outranks it.
        written = _text(root, "filename") or path.stem
        is_same = PureWindowsPath(written).stem == path.stem
        annotation.image_names = [written, path.stem] if is_same else [path.stem, written]
        annotation.size = declared_size(_text(root, "size/width"), _text(root, "size/height"))
        for index, element in enumerate(root.iter("object"), 1):
            place = f"object {index}: "
            annotation.labels.append(_label(element))
    except (ValueError, OSError) as error:
        annotation.reject(f"{place}{error}")
    return annotation
