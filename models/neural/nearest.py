"""The exact search behind the pools, as dense blocks, which suits a GPU."""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.models.neural.devices import CELLS_A_GPU_BLOCK, sparse_tensor
from thawline.warehouse.graphs.nearest import as_matrix, without_selves


def nearest_others_on(device: torch.device, rows: csr_array, count: int) -> csr_array:
    rows = rows.sorted_indices()
    everyone, size, k = (
        sparse_tensor(rows, device),
        max(1, CELLS_A_GPU_BLOCK // max(rows.shape)),
        min(count + 1, rows.shape[0]),
    )

    def nearest_to(block: csr_array) -> tuple[Tensor, Tensor]:
        columns = sparse_tensor(block, device).to_dense().T.contiguous()  # so that a GPU reads each row in one piece
        return (everyone @ columns).T.contiguous().topk(k)

    found = [nearest_to(rows[start : start + size]) for start in range(0, rows.shape[0], size)]
    proximity, best = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
    return without_selves(as_matrix(best, proximity), count)
