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
    "LOOK_BACK_BITS": 3,
    "DIGIT_BITS": 8,
    "SEGMENT_CHUNK": 32,
    "SHARED_BINS": 8192,
}

DIVISOR = Record(
    "Divisor",
    "Divides a number below 2^31 by a fixed one above 1.",
    (
        Field("multiplier", "u32", "of the dividend"),
        Field("shift", "u32", "of the product's high word"),
    ),
)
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

RECORDS = (
    DIVISOR,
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
)
