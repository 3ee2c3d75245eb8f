"""Null components that depend on the span of the data alone.

Any orthonormal directions outside that span would do, and a solver picks some by its rounding. New
rows have scores on them all the same, which should not change when rows are reordered or repeated.
"""

from dataclasses import replace

import numpy as np

from anypca._backend import library_of
from anypca._linalg import engine_for
from anypca._linalg.memory import require_memory
from anypca._linalg.orthonormal import project_out
from anypca._models.model import PCAModel
from anypca._models.moving import still_resolved
from anypca._pca.finish import signs

_COPIES = 2  # of the components: the new ones, and the temporaries that make the null ones
_SEED = 0x6E756C6C  # not one that users draw data with, whose span would hold the fixed directions


def with_settled_nulls(model: PCAModel, n_components: int) -> PCAModel:
    """`model` with so many components, of which those without any variance are made anew."""
    if n_components == model.rank:
        return model
    library, dtype = library_of(model.components), model.components.dtype
    engine = engine_for(library)
    # The noise of coarsely stored rows is null too, but has directions of its own.
    resolved = still_resolved(model.explained_variance, True, library.eps(dtype))
    rank = max(model.rank, int(library.xp.count_nonzero(resolved)))
    if (n_nulls := n_components - rank) == 0:
        return model
    size = n_components * model.n_features * library.xp.finfo(dtype).bits / 8
    task = f"A model of {n_components} components, of which {n_nulls} are null,"
    require_memory(engine, _COPIES * size, task, f"Pass n_components={rank}.")
    with engine.working():
        live = engine.borrow(model.components)[:rank, :]
        # Drawn on the host, so that they are the same on every device.
        fixed = np.random.default_rng(_SEED).standard_normal((n_nulls, model.n_features))
        nulls = engine.from_numpy(fixed, live.dtype)
        for _ in range(2):  # the second round removes what rounding left in the first
            nulls = engine.decompose.qr(project_out(engine, nulls, live).mT)[0].mT
        components = engine.xp.concat([live, nulls * signs(engine, nulls)])
        added = library.zeros((n_components - model.n_components,), dtype)
        variances = library.xp.concat([model.explained_variance, added])
        return replace(model, components=engine.export(components), explained_variance=variances)
