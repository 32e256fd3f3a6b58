"""Importing this puts the stand-in where CuPy would be, for the rest of the process."""

import sys

from tests.support.stand_in.card import Card
from tests.support.stand_in.library import cupy_on

card = Card()
sys.modules["cupy"] = cupy_on(card)
