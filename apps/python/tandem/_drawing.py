"""Partitions as SVG, with a column for each device. It needs no Graphviz."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

# The tints of `tandem plan --dot`.
COLOURS = ("#a9d8f3", "#f5d08a", "#99d8c7", "#e8c2d9", "#f8f2a6", "#cccccc")
WIDTH, GAP, LINE = 240, 30, 16
MOST_LINES, MOST_LETTERS = 6, 32


class Box(NamedTuple):
    device: str
    layers: Sequence[str]
    after: Sequence[int]


def printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def lines_of(layers: Sequence[str]) -> list[str]:
    names = [name if len(name) <= MOST_LETTERS else "…" + name[-MOST_LETTERS:] for name in layers]
    if len(names) <= MOST_LINES:
        return names
    return [*names[: MOST_LINES - 2], f"… {len(names) - MOST_LINES + 1} more …", names[-1]]


def add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    names = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, names)
    element.text = printable(text)
    return element


def draw(boxes: Sequence[Box]) -> str:
    """Boxes come in an order in which they can run. Each is drawn below those that it reads."""
    devices = list(dict.fromkeys(box.device for box in boxes))
    centres = {name: GAP + WIDTH // 2 + i * (WIDTH + GAP) for i, name in enumerate(devices)}
    free_from = dict.fromkeys(devices, GAP + LINE)

    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg"})
    add(svg, "rect", width="100%", height="100%", fill="white")
    arrows = add(svg, "g", stroke="#555555", fill="none")
    content = add(svg, "g", font_family="sans-serif", font_size=12, text_anchor="middle")
    for name, x in centres.items():
        add(content, "text", name, x=x, y=GAP, font_weight="bold")

    bottoms: list[int] = []
    for box in boxes:
        x, lines = centres[box.device], lines_of(box.layers)
        top = max([free_from[box.device], *(bottoms[source] + GAP for source in box.after)])
        height = LINE * len(lines) + LINE // 2
        bottoms.append(top + height)
        free_from[box.device] = top + height + GAP
        for source in box.after:
            start, bend = f"{centres[boxes[source].device]} {bottoms[source]}", top - GAP // 2
            add(arrows, "path", d=f"M{start} V{bend} H{x} V{top} m-4 -6 l4 6 l4 -6")
        group = add(content, "g")
        add(group, "title", ", ".join(box.layers))
        colour = COLOURS[devices.index(box.device) % len(COLOURS)]
        add(group, "rect", x=x - WIDTH // 2, y=top, width=WIDTH, height=height, rx=6, fill=colour)
        for number, line in enumerate(lines, 1):
            add(group, "text", line, x=x, y=top + number * LINE)

    svg.set("width", str(GAP + len(devices) * (WIDTH + GAP)))
    svg.set("height", str(max(free_from.values(), default=GAP)))
    return tostring(svg, encoding="unicode")
