"""A fit of rows that have been opened: solve, and build the model."""

from anypca._backend.caller import warn_caller
from anypca._models.model import PCAModel
from anypca._pca.finish import finish
from anypca._pca.gradient.ties import with_ties_mixed
from anypca._pca.options import Options
from anypca._rows.source import Source
from anypca._rows.sparse import SparseRows
from anypca._solve.contract import AccuracyWarning, Contract
from anypca._solve.ladder import solve
from anypca._solve.pairs import Request


def fit_source(source: Source, options: Options) -> PCAModel:
    convention = options.convention(source.signature)
    source = source.dense_if_tiny() if isinstance(source, SparseRows) else source
    contract = Contract.of(source.engine.eps(source.dtype), options.tol, source.matrix_eps)
    request = Request(
        options.most_components(source.shape),
        contract,
        int(options.seed),
        options.share if options.is_share else None,
        guesses=options.guesses,
    )
    with source.engine.working():
        solution = solve(source, convention, request, options.solver)
        model = finish(solution, contract, options)
    if not solution.excess <= 1:
        warn_caller(
            f"The {solution.choice.solver} solver's error may be {solution.excess:.2g} times what "
            'the accuracy contract allows. Use solver="svd", or pass a larger tol.',
            AccuracyWarning,
        )
    return with_ties_mixed(model) if options.mixes_ties else model
