"""The table: Precast's precisions, argument records, kernels, operations and libraries."""

from ..model import Package
from . import cellwise, creation, indexed, layers, lines, movement, recurrent, solvers, sparse
from .layer_records import LAYER_RECORDS
from .libraries import LIBRARIES
from .precisions import PRECISIONS
from .records import CONSTANTS, RECORDS

PRECAST = Package(
    name="precast",
    constants=CONSTANTS,
    precisions=PRECISIONS,
    records=RECORDS + LAYER_RECORDS,
    operations=(
        *cellwise.OPERATIONS,
        *lines.OPERATIONS,
        *movement.OPERATIONS,
        *indexed.OPERATIONS,
        *creation.OPERATIONS,
        *sparse.OPERATIONS,
        *solvers.OPERATIONS,
        *layers.OPERATIONS,
        *recurrent.OPERATIONS,
    ),
    libraries=LIBRARIES,
)
