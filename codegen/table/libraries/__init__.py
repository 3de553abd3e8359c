"""The vendor libraries' functions. tests/test_wrappers.py checks each against its header."""

from .cublas import CUBLAS
from .cudnn import CUDNN
from .cusolver import CUSOLVER
from .cusparse import CUSPARSE

LIBRARIES = (CUBLAS, CUSPARSE, CUSOLVER, CUDNN)
