"""Draws shaded shapes, with 2x supersampling for antialiasing."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, SUPERSAMPLING = 720, 360, 2
Color = tuple[int, ...]
Point = Sequence[float] | np.ndarray
Box = tuple[int, int, int, int]  # left, top, right, bottom
Vertices = list[tuple[float, float]]
Painter = Callable[[Image.Image, ImageDraw.ImageDraw, Vertices], None]

BLUE, ORANGE, GREEN, WHITE = (66, 150, 255), (255, 138, 61), (61, 220, 132), (226, 232, 240)
SHADOW, BACKGROUND = (4, 8, 18, 90), (17, 25, 43)


class Shape(NamedTuple):
    vertices: Vertices
    paint: Painter
    """Takes the vertices in the pixels of a supersampled image."""


class Canvas:
    """Coordinates are in output pixels. A color's optional fourth component is its alpha.

    Drawing is deferred, so that only the regions with shapes are copied from `background` and downsampled.
    """

    def __init__(self, background: "Canvas | None" = None) -> None:
        self._background = background
        self._shapes: list[Shape] = []
        self._regions: dict[Box, list[int]] = {}  # disjoint boxes, each with the indices of its shapes

    def draw_line(self, points: Iterable[Point], width: float, color: Color) -> None:
        pixel_width = round(SUPERSAMPLING * width)
        self._add_shape(points, width / 2, lambda _, draw, vertices: draw.line(vertices, color, pixel_width))

    def draw_polygon(self, points: Iterable[Point], color: Color) -> None:
        self._add_shape(points, 0, lambda _, draw, vertices: draw.polygon(vertices, color))

    def draw_ellipse(self, center: Point, radius_x: float, radius_y: float, color: Color) -> None:
        x, y = center
        corners = (x - radius_x, y - radius_y), (x + radius_x, y + radius_y)
        self._add_shape(corners, 0, lambda _, draw, vertices: draw.ellipse(vertices, color))

    def draw_sphere(self, center: Point, radius: float, color: Color) -> None:
        def paste_sprite(image: Image.Image, _: ImageDraw.ImageDraw, vertices: Vertices) -> None:
            [(x, y)], sprite = vertices, _render_sphere(round(SUPERSAMPLING * radius), color)
            image.paste(sprite, (round(x) - sprite.width // 2, round(y) - sprite.height // 2), sprite)

        self._add_shape([center], radius, paste_sprite)

    def draw_cylinder(self, start: Point, end: Point, radius: float, color: Color) -> None:
        for width_fraction, brightness in ((1.0, 0.55), (0.72, 0.8), (0.38, 1.0)):
            light_offset = -0.4 * radius * (1 - width_fraction)
            points = [(x + light_offset, y + light_offset) for x, y in (start, end)]
            shade = tuple(round(brightness * channel) for channel in color)
            self.draw_line(points, 2 * radius * width_fraction, shade)

    def to_array(self) -> np.ndarray:
        frame = (self._background or Canvas())._array.copy()
        for box, indices in self._regions.items():
            left, top, right, bottom = box
            frame[top:bottom, left:right] = self._render_region(box, sorted(indices)).reduce(SUPERSAMPLING)
        return frame

    @cached_property
    def _image(self) -> Image.Image:
        return self._render_region((0, 0, WIDTH, HEIGHT), range(len(self._shapes)))

    @cached_property
    def _array(self) -> np.ndarray:
        return np.asarray(self._image.reduce(SUPERSAMPLING))

    def _render_region(self, box: Box, shape_indices: Iterable[int]) -> Image.Image:
        left, top, right, bottom = (SUPERSAMPLING * edge for edge in box)
        if self._background is None:
            image = Image.new("RGB", (right - left, bottom - top), BACKGROUND)
        else:
            image = self._background._image.crop((left, top, right, bottom))
        draw = ImageDraw.Draw(image, "RGBA")
        for index in shape_indices:
            vertices, paint = self._shapes[index]
            paint(image, draw, [(SUPERSAMPLING * x - left, SUPERSAMPLING * y - top) for x, y in vertices])
        return image

    def _add_shape(self, points: Iterable[Point], margin: float, paint: Painter) -> None:
        """The shape must lie within `margin` of the bounding box of `points`."""
        vertices = [(float(x), float(y)) for x, y in points]
        xs, ys = zip(*vertices, strict=True)
        margin += 2  # Pillow rounds coordinates
        left, right = max(int(min(xs) - margin), 0), min(int(max(xs) + margin), WIDTH)
        top, bottom = max(int(min(ys) - margin), 0), min(int(max(ys) + margin), HEIGHT)
        if left < right and top < bottom:
            self._add_region((left, top, right, bottom), [len(self._shapes)])
            self._shapes.append(Shape(vertices, paint))

    def _add_region(self, box: Box, shape_indices: list[int]) -> None:
        left, top, right, bottom = box
        for other in self._regions:
            if left < other[2] and other[0] < right and top < other[3] and other[1] < bottom:
                union = min(left, other[0]), min(top, other[1]), max(right, other[2]), max(bottom, other[3])
                return self._add_region(union, self._regions.pop(other) + shape_indices)
        self._regions[box] = shape_indices


@lru_cache(maxsize=512)
def _render_sphere(radius: int, color: Color) -> Image.Image:
    """Lit from the upper left. A translucent sphere is most opaque at its rim, like glass."""
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1] / max(radius, 1)
    z = np.sqrt(np.maximum(1 - x * x - y * y, 0))
    light = np.maximum(-0.4 * x - 0.55 * y + 0.73 * z, 0)[..., None]
    shaded = np.array(color[:3]) * (0.45 + 0.55 * light) + 130 * light**30
    alpha = (z > 0) * (255 if len(color) == 3 else color[3] * (1.7 - z))
    return Image.fromarray(np.dstack([shaded, alpha]).clip(0, 255).astype(np.uint8))
