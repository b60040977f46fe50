"""The flow to train: the user's choice, filled in with defaults."""

from dataclasses import dataclass

from flowgauge.models.families import family
from flowgauge.models.families.base import Architecture
from flowgauge.models.table.column import Column
from flowgauge.training.options import Options

DEFAULT_HIDDEN = 128
AUTO_LAYERS = 3
MAX_SPLINE_NUMBERS = 12
# Splines on so many rows get a brisk plan, which cost about 0.1 nats or less on taxi trips, census
# records and ADBench's tables. Up to 12 columns in all, a narrower flow did as well too. Affine flows lost
# up to 2 nats.
BRISK_ROWS, NARROW_HIDDEN = range(1000, 30_000), 64


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    effort: float = 1.0  # multiplies the default number of steps
    is_brisk: bool = False  # takes fewer steps, with more momentum


def choose_recipe(options: Options, columns: list[Column], rows: int) -> Recipe:
    if options.arch == "auto":
        # Each autoregressive layer sees every pair of columns, which couplings need many layers for.
        # Splines fit shapes better, but sampling pays for one in every column in turn.
        numbers = sum(column.continuous and not column.context for column in columns)
        name, layers, transform = "maf", AUTO_LAYERS, "spline" if numbers <= MAX_SPLINE_NUMBERS else "affine"
    else:
        name, layers, transform = options.arch, family(options.arch).layers, family(options.arch).transform
    is_brisk = options.arch == "auto" and transform == "spline" and rows in BRISK_ROWS
    is_narrow = is_brisk and len(columns) <= MAX_SPLINE_NUMBERS
    architecture = Architecture(
        name,
        int(options.layers or layers),
        int(options.hidden or (NARROW_HIDDEN if is_narrow else DEFAULT_HIDDEN)),
        options.transform or transform,
    )
    return Recipe(architecture, family(name).effort, is_brisk=is_brisk and options.epochs is None)
