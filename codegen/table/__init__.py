"""The table: every precision, argument record, kernel and operation of Precast."""

from ..model import Package
from . import cellwise, creation, indexed, lines, movement
from .precisions import PRECISIONS
from .records import CONSTANTS, RECORDS

PRECAST = Package(
    name="precast",
    constants=CONSTANTS,
    precisions=PRECISIONS,
    records=RECORDS,
    operations=(
        *cellwise.OPERATIONS,
        *lines.OPERATIONS,
        *movement.OPERATIONS,
        *indexed.OPERATIONS,
        *creation.OPERATIONS,
    ),
)
