"""One record for each operation: a float64 reference, samples, edge cases and errors."""

from tests.records.cellwise import CELLWISE
from tests.records.creators import CREATORS
from tests.records.layers import LAYERS
from tests.records.lines import LINES
from tests.records.movers import MOVERS
from tests.records.products import PRODUCTS

RECORDS = {
    record.name: record for record in [*CELLWISE, *LINES, *MOVERS, *CREATORS, *PRODUCTS, *LAYERS]
}
