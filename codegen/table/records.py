"""Constants and structs that kernels and the runtime share. Both sides are rendered from here."""

from ..model import Field, Record

PACKET_BYTES = 16
MAX_RANK = 8

CONSTANTS = {
    "THREADS": 256,
    "WARP": 32,
    "PACKET_BYTES": PACKET_BYTES,
    "MAX_RANK": MAX_RANK,
    # How a kernel may read an operand: see IndexMap.access.
    "ACCESS_NUMBER": 0,
    "ACCESS_PACKETS": 1,
    "ACCESS_REPEAT": 2,
    "ACCESS_CELLS": 3,
    "ACCESS_COLUMNS": 4,
    "LOOK_BACK_BITS": 3,
    "DIGIT_BITS": 8,
    "SEGMENT_CHUNK": 32,
    "SHARED_BINS": 8192,
    # The sides of a block's and of a warp's piece of a product, and the panels on their way to it.
    "TILE": 128,
    "PATCH": 16,
    "STAGES": 3,
    "PART_LANES": 4,
    # Rows of a convolution's panel in one stage.
    "MOST_STAGE_ROWS": 64,
    # Which tiles a launch computes: see Tiling.cover.
    "COVER_ALL": 0,
    "COVER_BELOW": 1,
    "COVER_DIAGONAL": 2,
    # Pairs of factors that a thread of tiny_product.cuh has on their way.
    "TINY_TERMS": 8,
    # What a thread holds in mmchain.cuh and in householder.cuh.
    "CHAIN_CELLS": 16,
    "FOLD_ROWS": 8,
    "FOLD_COLUMNS": 9,
    # Random right-hand sides by which a condition number is estimated.
    "PROBES": 8,
    "MOST_ELIMINATED": 160,
    "MOST_DEFINITE": 144,
    # What a warp takes at a time in csr_lines.cuh and in csr_structure.cuh.
    "SPAN_UNIT": 256,
    "SIEVE_CELLS": 1024,
    # Entries of a CSR matrix that a thread reads at a time.
    "QUAD": 4,
    "MOST_THREADS": 1024,
    "MOST_CLUSTER": 16,
    # The launches of interleaved_lines.cuh.
    "PHASE_REDUCE": 0,
    "PHASE_CONCLUDE": 1,
    "PHASE_APPLY": 2,
    # What a thread takes of a row in the gradient of a pooling.
    "SPREAD_COLUMNS": 4,
    # Of each of its four outputs' weights, in a thread of resident_matrix.cuh.
    "RESIDENT_PACKETS": 8,
    # The same room in resident_tiles.cuh, and the steps along the depth that it takes at a time.
    "RESIDENT_BYTES": 512,
    "TILE_STRIDE": 4,
    # Of one instruction in tile_product.cuh.
    "TILE_OUTPUTS": 16,
    "TILE_VECTORS": 8,
    # In lstm_warp.cuh, the most bytes of a state that one thread multiplies, and the most units.
    "WARP_STATE_BYTES": 128,
    "MOST_WARP_UNITS": 64,
    # Those of its wide kernel, whose weights take over half of a multiprocessor's registers.
    "MOST_BLOCK_UNITS": 96,
    # How the blocks of a crew reach each other: see Crews.link.
    "LINK_NONE": 0,
    "LINK_CLUSTER": 1,
    "LINK_GRID": 2,
    "ACTIVATION_NONE": 0,
    "ACTIVATION_RELU": 1,
    "ACTIVATION_SIGMOID": 2,
    "ACTIVATION_TANH": 3,
    # A padded axis is shorter than this, so a step back by it leaves any image.
    "OUTSIDE": 1 << 30,
}

DIVISOR = Record(
    "Divisor",
    "Divides a number below 2^31 by a fixed one above 1.",
    (
        Field("multiplier", "u32", "of the dividend"),
        Field("shift", "u32", "of the product's high word"),
    ),
)
ANY_DIVISOR = Record("AnyDivisor", "The same for any divisor, with one more step.", DIVISOR.fields)
STEP = Record(
    "Step",
    "Where an outer axis moves on.",
    (Field("cells", DIVISOR, "between two moves"), Field("jump", "i64", "bytes added at each")),
)
INDEX_MAP = Record(
    "IndexMap",
    "Turns a launch's flat cell index, below 2^31, into a byte offset in one operand.",
    (
        Field("stride", "i64", "bytes between neighbours along the innermost axis"),
        Field("access", "u32", "a packet is a number, one aligned load, one cell, or scattered"),
        Field("step_count", "u32", "axes besides the innermost"),
        Field("linear", "u32", "whether this is an array with no steps whose stride fits 32 bits"),
        Field("steps", STEP, "from the inside out", length=MAX_RANK - 1),
    ),
)
CELLS = Record(
    "Cells",
    "The flat range of a cellwise launch.",
    (
        Field("total", "u32", "cells"),
        Field("packed", "u32", "whether threads should own runs of neighbouring cells"),
        Field("interleaved", "u32", "blocks that take turns between several parts of the range"),
        Field("ways", "u32", "such parts"),
        Field("by_ways", DIVISOR, "if there are several"),
        Field("per_way", "u32", "blocks in each"),
    ),
)
PARTITION = Record(
    "Partition",
    "An (outer, length, inner) range of cells, cut into one box for each block.",
    (
        Field("outer", "u32", "cells along the axes outside the lines"),
        Field("length", "u32", "cells in a line"),
        Field("inner", "u32", "cells along the axes inside the lines"),
        Field("depth", "u32", "of a box, along `outer`; above 1 only if it spans the other two"),
        Field("height", "u32", "of a box, along `length`"),
        Field("width", "u32", "of a box, along `inner`"),
        Field("bands", "u32", "boxes along `length`"),
        Field("strips", "u32", "boxes along `inner`"),
        Field("by_bands", DIVISOR, "if there are several"),
        Field("by_strips", DIVISOR, "if there are several"),
        Field("packed", "u32", "whether threads should own runs of neighbouring cells"),
    ),
)
CHAIN = Record(
    "Chain",
    "How the bands of a line pass states through a tree in scratch memory, across launches too.",
    (
        Field("first_row", "i64", "rows of the line that earlier launches took"),
        Field("first_band", "u32", "bands that earlier launches took"),
        Field("bands", "u32", "bands over all launches"),
        Field("nodes", "u32", "nodes in one line's tree"),
        Field("pitch", "u32", "states from one node to the next, at least the width of a box"),
        Field("fan_in", "u32", "children of a node"),
    ),
)
SHORT_LINES = Record(
    "ShortLines",
    "Lines that run along the middle axis of an (outer, length, inner) range of cells.",
    (
        Field("length", "u32", "cells in a line"),
        Field("inner", "u32", "cells along the axes inside the lines"),
        Field("by_inner", DIVISOR, "if there are several"),
    ),
)
RUNS = Record(
    "Runs",
    "How threads share the lines of a box that is held in shared memory.",
    (
        Field("per_line", "u32", "threads on one line"),
        Field("rows", "u32", "consecutive rows for each of them"),
        Field("swizzle", "u32", "the mask that spreads those runs over the banks"),
    ),
)
FINISH = Record(
    "Finish",
    "The last step of a reduction, by which mean shares sum's kernels and std shares var's.",
    (
        Field("divisor", "double", "of the result"),
        Field("root", "u32", "whether to take the square root"),
    ),
)
SPANS = Record(
    "Spans",
    "A list that is cut into one consecutive span for each block.",
    (Field("total", "u32", "items"), Field("per_block", "u32", "items in a span")),
)
SEGMENTS = Record(
    "Segments",
    "One level of a sum over rows that are sorted by their destination.",
    (
        Field("x_row_stride", "i64", "bytes"),
        Field("out_row_stride", "i64", "bytes"),
        Field("entries", "u32", "rows to add at this level"),
        Field("columns", "u32", "cells in a row"),
        Field("out_rows", "u32", "also the destination of a row whose index was out of range"),
    ),
)
STRIDES = Record(
    "Strides",
    "The layout of a matrix.",
    (
        Field("row", "i64", "bytes from one row to the next"),
        Field("column", "i64", "bytes from one column to the next"),
        Field("access", "u32", "rows are aligned packets or loose cells, or columns are faster"),
    ),
)
TILING = Record(
    "Tiling",
    "A stack of products, cut into tiles of the results and stretches of the depth.",
    (
        Field("rows", "i64", "of a result"),
        Field("columns", "i64", "of a result"),
        Field("depth", "i64", "terms in each of its cells"),
        Field("stretch", "i64", "of the depth, for one block"),
        Field("jobs", "u64", "pairs of a tile and a stretch"),
        Field("layers", "u32", "products in the stack"),
        Field("cover", "u32", "all tiles, or of a symmetric result those below or on the diagonal"),
        Field("tiles", "u32", "that are computed of each result"),
        Field("across", "u32", "tiles side by side"),
        Field("height", "u32", "of a tile"),
        Field("width", "u32", "of a tile"),
        Field("parts", "u32", "partial sums of each cell"),
        Field("stage_rows", "u32", "of the depth in one stage"),
    ),
)
ROW_STREAM = Record(
    "RowStream",
    "How the rows of a matrix pass through shared memory, whole.",
    (
        Field("rows", "i64", "of the matrix"),
        Field("columns", "u32", "of the matrix"),
        Field("team_bits", "u32", "the power of two of the threads on one row"),
        Field("stage_rows", "u32", "rows in one stage"),
        Field("pitch", "u32", "cells from one row of a stage to the next"),
        Field("flat", "u32", "whether a stage's rows are copied as one"),
        Field("weights_place", "u32", "cells from the start of a stage to its weights"),
        Field("stage_cells", "u32", "from one stage to the next"),
    ),
)
FOLDING = Record(
    "Folding",
    "One level of a tree of QR factorisations.",
    (
        Field("rows", "i64", "of the matrix"),
        Field("block_rows", "i64", "that each block folds into one factor"),
        Field("pivots", "u32", "columns of the matrix"),
        Field("width", "u32", "those and the right-hand sides"),
        Field("groups", "u32", "threads that share a row, a power of two"),
    ),
)
SCALING = Record(
    "Scaling",
    "A square system, and how it is read and scaled.",
    (
        Field("sides", "i64", "right-hand sides"),
        Field("size", "u32", "rows"),
        Field("triangular", "u32", "whether all below the diagonal counts as 0"),
        Field("unit_diagonal", "u32", "whether the diagonal counts as 1"),
        Field("rows", "u32", "whether rows are scaled"),
        Field("columns", "u32", "whether columns are scaled"),
    ),
)
ROW_SPANS = Record(
    "RowSpans",
    "The stored values of a CSR matrix, cut into one span for each warp.",
    (
        Field("entries", "u32", "stored values"),
        Field("length", "u32", "of a span, a multiple of SPAN_UNIT"),
        Field("warps", "u32", "one for each span"),
        Field("banded", "u32", "whether a block's spans are neighbours, whose columns are close"),
    ),
)
ROW_STRIPS = Record(
    "RowStrips",
    "A CSR matrix's segments in bands, and a dense factor's columns in strips.",
    (
        Field("last_quad", "u32", "the position of the last aligned four stored values"),
        Field("segments", "u32", "rows, and pieces of long ones"),
        Field("bands", "u32", "of segments"),
        Field("band_segments", "u32", "segments in a band, which is the teams of a block"),
        Field("team", "u32", "threads on one segment"),
        Field("columns", "u32", "of the dense factor"),
        Field("row_bytes", "u32", "from one of its rows to the next"),
    ),
)

RECORDS = (
    DIVISOR,
    ANY_DIVISOR,
    STEP,
    INDEX_MAP,
    CELLS,
    PARTITION,
    CHAIN,
    SHORT_LINES,
    RUNS,
    FINISH,
    SPANS,
    SEGMENTS,
    STRIDES,
    TILING,
    ROW_STREAM,
    FOLDING,
    SCALING,
    ROW_SPANS,
    ROW_STRIPS,
)
