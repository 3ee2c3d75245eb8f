"""The careful route: plan, measure the rows, and solve until the contract holds."""

import math

from anypca._accuracy.contract import Contract
from anypca._models.model import Diagnostics, PCAModel
from anypca._pca.finish import discarded_variance, finish
from anypca._pca.options import Options
from anypca._pca.plan import choose
from anypca._solvers.problem import Request
from anypca._sources.centred import Centred
from anypca._sources.source import Source


def fit_carefully(source: Source, options: Options) -> PCAModel:
    """The model's diagnostics say whether it meets the contract. The caller warns if not."""
    engine = source.engine
    contract = Contract.of(engine.eps(source.dtype), options.tol, source.matrix_eps)
    k = options.most_components(source, source.n_rows)
    # A share's count is unknown, so plan for what a spectrum that falls as 1/i would need.
    expected = math.ceil(k ** float(options.n_components or 1)) if options.is_share else k
    dtype = source.product_dtype()
    if options.solver == "svd" or contract.residual < 2 * engine.products.gram_rounding(dtype):
        dtype = engine.wide
    plan = choose(source, options.solver, expected, dtype, contract.residual)
    with source.engine.working():
        data = Centred(
            source,
            dtype,
            cross=plan.route.solver == "covariance",
            center=bool(options.center),
            standardize=bool(options.standardize),
            correction=float(options.correction),
            weight_kind=options.weight_kind,
        )
        k, variance = options.most_components(source, data.moments.n_rows), None
        if options.is_share:
            variance = options.variance_to_reach(float(engine.xp.sum(data.diagonal)), contract.eps)
        request = Request(k, contract, int(options.seed), variance, refinable=not source.matrix_eps)
        pairs, plan = plan.run(data, request)
        discarded = discarded_variance(data, pairs, contract)
        excess = float(engine.xp.max(request.excess(engine, pairs)))
        diagnostics = Diagnostics(plan.route.solver, plan.reason, source.passes.count, excess)
        return finish(data, pairs, discarded, contract, diagnostics, bool(options.whiten))
