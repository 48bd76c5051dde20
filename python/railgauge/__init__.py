"""RDMA transfers and collectives on NumPy arrays and PyTorch tensors, without a copy.

`Engine` moves scattered pages between peers that come and go. `Communicator` runs collectives among the ranks of a job.
`load_rows` reads what the `railgauge` command has measured.
"""

from ._errors import CancelledError, Error, InvalidInputError, PeerLostError, TimeoutError
from ._native import Communicator, Engine, Pages, Peer, Region, Transfer, Work, __version__
from ._results import load_rows

__all__ = [
    "CancelledError",
    "Communicator",
    "Engine",
    "Error",
    "InvalidInputError",
    "Pages",
    "Peer",
    "PeerLostError",
    "Region",
    "TimeoutError",
    "Transfer",
    "Work",
    "__version__",
    "load_rows",
]
