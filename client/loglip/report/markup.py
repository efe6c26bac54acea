"""Builds HTML and SVG as an element tree, never by string concatenation, so that user text cannot become markup."""

from xml.etree.ElementTree import Element

from loglip.formatting import escape_control_characters


def build_element(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """Return an element. The attribute `stroke_width` becomes `stroke-width`, and `class_` becomes `class`.

    Children that are None are skipped, and control characters in text are escaped.
    """
    element = Element(name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + escape_control_characters(child)
        elif child:
            element.text = (element.text or "") + escape_control_characters(child)
    return element
