"""What each of three gloo processes does in test_distributed.py."""

import pickle
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import anypca
from anypca.torch import fit_distributed
from stand_ins.card import Card
from stand_ins.nccl import as_nccl


def scenarios(rank, x):
    unequal = x.tensor_split([7, 250])[rank]
    one_empty = x.tensor_split([0, 100])[rank]
    total = anypca.Accumulator().update(one_empty) if rank else anypca.Accumulator()
    # Only the last rank's products are inexact.
    mixed = anypca.Accumulator(exact=rank < 2).update((unequal - 1e3).float())
    sketch = anypca.Accumulator(sketch=10).update(one_empty)
    pair = dist.new_group([1, 2])
    return {
        "unequal": lambda: fit_distributed(unequal, 20),
        "empty": lambda: fit_distributed(one_empty, 20),
        "krylov": lambda: fit_distributed(one_empty, 20, solver="krylov"),
        "svd": lambda: fit_distributed(one_empty, 20, solver="svd"),
        "weights": lambda: fit_distributed(
            unequal, 20, weights=None if rank else torch.full((7,), 3)
        ),
        "accumulators": lambda: fit_distributed(total, 5),
        "inexact": lambda: fit_distributed(mixed),
        "sketches": lambda: fit_distributed(sketch, 2),
        "one sketch": lambda: fit_distributed(sketch if rank == 2 else total, 2),
        "subgroup": lambda: fit_distributed(one_empty, 20, pair) if rank else None,
        "nan": lambda: fit_distributed(unequal * (torch.nan if rank == 2 else 1), 3),
        "text": lambda: fit_distributed([["a"]] if rank == 1 else unequal, 3),
        "width": lambda: fit_distributed(unequal[:, : 30 - (rank == 1)], 3),
        "options": lambda: fit_distributed(unequal, 3 + rank),
        "given": lambda: fit_distributed(one_empty, 20, center=x[0], standardize=x[1]),
        "given to accumulators": lambda: fit_distributed(total, 5, center=x[0], standardize=x[1]),
        "other scales": lambda: fit_distributed(unequal, 3, standardize=x[rank]),
        "too many": lambda: fit_distributed(unequal, 31),
        "nothing": lambda: fit_distributed(x[:0], 3),
        "numpy": lambda: fit_distributed(unequal.cpu().numpy(), 20),
        "afterwards": lambda: fit_distributed(unequal, 20),
    }


def results_of(rank, x):
    """Each scenario's error, or its model on the host and the device that the model was on."""
    results = {}
    for name, run in scenarios(rank, x).items():
        try:
            if (model := run()) is not None:
                results[name] = model.to(np.zeros(1)), str(model.components.device)
        except (TypeError, ValueError) as error:
            results[name] = error
    return results


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    store = dist.FileStore(str(folder / "store"), 3)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=3, timeout=timedelta(seconds=60)
    )
    rows = torch.from_numpy(np.load(folder / "rows.npy"))
    results = {"gloo": results_of(rank, rows)}
    with Card(index=rank) as card, as_nccl(card) as pickles:
        results["nccl"] = results_of(rank, rows.cuda())
        results["current card"], results["longest pickle"] = card.current_index, max(pickles)
    (folder / f"rank{rank}").write_bytes(pickle.dumps(results))
    dist.destroy_process_group()
