"""The argument records of the layers' kernels."""

from ..model import Field, Record
from .records import ANY_DIVISOR

AXIS = Record(
    "Axis",
    "How a window slides along one spatial axis.",
    (
        Field("size", "u32", "of the input"),
        Field("outputs", "u32", "places of the window"),
        Field("window", "u32", "its cells"),
        Field("stride", "u32", "from one place to the next"),
        Field("dilation", "u32", "from one of its cells to the next"),
        Field("before", "u32", "padding, modulo 2^32"),
        Field("step", "u32", "cells in memory between neighbours, modulo 2^32"),
        Field("by_size", ANY_DIVISOR, "divides by `size`"),
        Field("by_outputs", ANY_DIVISOR, "divides by `outputs`"),
        Field("by_window", ANY_DIVISOR, "divides by `window`"),
        Field("by_stride", ANY_DIVISOR, "divides by `stride`"),
    ),
)
SLIDING = Record(
    "Sliding",
    "A window over three axes, some of which may have one cell.",
    (Field("axes", AXIS, "from the outside in", length=3),),
)
UNFOLDING = Record(
    "Unfolding",
    "How the windows of a batch of images are read.",
    (
        Field("sample_step", "u32", "cells from one image to the next, modulo 2^32"),
        Field("group_step", "u32", "the same between groups of channels"),
        Field("channel_step", "u32", "the same between channels"),
        Field("taps", "u32", "in all channels of a group"),
        Field("positions", "u32", "in all images"),
        Field("sliding", SLIDING, "the windows"),
        Field("abreast", "u32", "threads on one row of a panel"),
        Field("by_abreast", ANY_DIVISOR, "divides by `abreast`"),
        Field("turns", "u32", "such sets of threads in a block"),
        Field("packed", "u32", "whether neighbouring positions form aligned packets"),
    ),
)
SHIFTING = Record(
    "Shifting",
    "How the taps along a convolution's last axis share the rows of a panel, if they do.",
    (
        Field("shifts", "u32", "taps that a row serves"),
        Field("by_shifts", ANY_DIVISOR, "divides by `shifts`"),
        Field("dilation", "u32", "cells from one to the next"),
        Field("stride", "u32", "cells from one position to the next"),
        Field("by_outputs", ANY_DIVISOR, "divides by the positions along the axis"),
        Field("gap", "u32", "more cells after the last of those"),
        Field("pitch", "u32", "cells from one row of the panel to the next"),
    ),
)
ROW_BANDS = Record(
    "RowBands",
    "The rows of a pooling's result, cut into one band for each block.",
    (
        Field("rows", "u32", "of all planes together"),
        Field("per_block", "u32", "rows in a band"),
        Field("abreast", "u32", "threads on one row"),
        Field("staged_bytes", "u32", "room for what a band reads of one array; 0 if not staged"),
        Field("unrolled", "u32", "the side of the square that a cell reads; 0 for plain loops"),
    ),
)
OVERLAP = Record(
    "Overlap",
    "How the windows of a pooling lie over each other along one axis.",
    (
        Field("windows", "u32", "the most on one cell"),
        Field("by_windows", ANY_DIVISOR, "divides by `windows`"),
    ),
)
OVERLAPS = Record(
    "Overlaps", "The same along three.", (Field("axes", OVERLAP, "from the outside in", length=3),)
)
TEAMS = Record(
    "Teams",
    "How threads and blocks share the lines of a line program.",
    (
        Field("lines", "u32", "in the launch"),
        Field("length", "u32", "cells in a line"),
        Field("run", "u32", "of them that lie at even distances"),
        Field("by_run", ANY_DIVISOR, "divides by `run`"),
        Field("packed", "u32", "whether threads take aligned packets"),
        Field("bits", "u32", "the power of two of the threads on a line"),
        Field("first_bit", "u32", "the lowest bit in which their numbers differ"),
        Field("piece_cells", "u32", "of a line in one block"),
        Field("pieces", "u32", "of a line"),
        Field("by_pieces", ANY_DIVISOR, "divides by `pieces`"),
        Field("clustered", "u32", "whether the blocks of a line form one cluster and one team"),
        Field("sheaves", "u32", "sets of lines that share their blocks"),
        Field("lead", "u32", "sheaves that are reduced before the first is applied"),
    ),
)
INTERLEAVING = Record(
    "Interleaving",
    "One launch over lines that take turns cell by cell.",
    (
        Field("cells", "u64", "of each array"),
        Field("stride", "u32", "cells from one of a thread's packets to the next"),
        Field("batches", "u32", "of packets that all threads have in full"),
        Field("reducers", "u32", "blocks that leave states"),
        Field("abreast", "u32", "lines that a block concludes, a power of two"),
        Field("phase", "u32", "a PHASE constant"),
    ),
)
SEQUENCES = Record(
    "Sequences",
    "The sizes of an LSTM's batch, or of a segment of its steps.",
    (
        Field("samples", "u32", "in the batch"),
        Field("steps", "u32", "in the segment"),
        Field("units", "u32", "of the hidden state"),
        Field("first_step", "u32", "of the segment"),
        Field("all_steps", "u32", "in all segments"),
        Field("reverse", "u32", "whether the last step comes first"),
    ),
)
STEPPING = Record(
    "Stepping",
    "One step of the stepwise LSTM, and the layout of its recurrent product.",
    (
        Field("done", "u32", "steps before this one"),
        Field("pitch", "u32", "cells for the units of h or of a gate, with their padding"),
        Field("parts", "u32", "of each sum, or 0 if there is no product"),
    ),
)
CREWS = Record(
    "Crews",
    "Sets of blocks, each of which holds all recurrent weights.",
    (
        Field("abreast", "u32", "crews in the launch"),
        Field("blocks", "u32", "in each"),
        Field("link", "u32", "one block, a cluster, or global memory"),
        Field("rows", "u32", "samples that a crew takes at a time"),
        Field("unit_bits", "u32", "the power of two of a block's units"),
        Field("tray_cells", "u32", "that a block receives in one round"),
        Field("sum_pitch", "u32", "cells from one sample's sums to the next in the forward pass"),
    ),
)
SLICING = Record(
    "Slicing",
    "How a block's threads share a matrix.",
    (
        Field("outputs", "u32", "of the matrix"),
        Field("bits", "u32", "the power of two of the threads on each"),
        Field("quarters", "u32", "of a thread's room for weights that are in use"),
        Field("pitch", "u32", "inputs that they cover, with zeros at the end"),
    ),
)
TILE_GRID = Record(
    "TileGrid",
    "How a block's warps share the tiles of a matrix.",
    (
        Field("outputs", "u32", "of the matrix"),
        Field("tile_bits", "u32", "the power of two of a warp's tiles along the outputs"),
        Field("part_bits", "u32", "the same of the warps that share the inputs of a tile"),
        Field("steps", "u32", "along the inputs in each of them"),
        Field("pitch", "u32", "cells from one vector of inputs to the next"),
    ),
)

LAYER_RECORDS = (
    *(AXIS, SLIDING, UNFOLDING, SHIFTING, ROW_BANDS, OVERLAP, OVERLAPS, TEAMS, INTERLEAVING),
    *(SEQUENCES, STEPPING, CREWS, SLICING, TILE_GRID),
)
