"""The careful route: plan, measure the rows, and solve until the contract holds."""

from dataclasses import replace

from anypca._backend import DType
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._models.model import Diagnostics, PCAModel
from anypca._pca.costs import Workload
from anypca._pca.finish import discarded_variance, finish
from anypca._pca.options import Options
from anypca._pca.pace import GaveUp
from anypca._pca.plan import Plan, make_plan, refuse
from anypca._rows.centred import Centred
from anypca._rows.source import Source
from anypca._solve.contract import Contract
from anypca._solve.convergence import ITERATION_MARGIN
from anypca._solve.request import Request, Share, TooMany


def fit_carefully(source: Source, options: Options) -> PCAModel:
    """The model's diagnostics say whether it meets the contract. The caller warns if not."""
    engine = source.engine
    contract = Contract.of(engine.eps(source.dtype), options.tol, source.matrix_eps)
    share = float(options.n_components or 1) if options.is_share else None
    workload = Workload(source, _product_dtype(source, contract), contract.residual)
    plan = make_plan(
        workload,
        options.solver,
        options.most_components(source, source.n_rows),
        share,
        options.guesses is not None,
    )
    with engine.working():
        data = Centred.measure(
            source,
            engine.wide if plan.method.needs_wide else workload.dtype,
            cross=plan.method.needs_covariance,
            center=bool(options.center),
            standardize=bool(options.standardize),
            correction=float(options.correction),
            weight_kind=options.weight_kind,
        )
        request = Request(
            options.most_components(source, data.moments.n_rows),
            contract,
            int(options.seed),
            None if share is None else Share(share, data.total_variance()),
            options.guesses,
        )
        pairs, data, plan = _follow(plan, data, request, workload, options)
        discarded = discarded_variance(data, pairs, contract)
        excess = float(engine.xp.max(request.excess(engine, pairs)))
        diagnostics = Diagnostics(plan.method.solver, plan.reason, source.passes.count, excess)
        return finish(data, pairs, discarded, contract, diagnostics, options)


def _product_dtype(source: Source, contract: Contract) -> DType:
    """The narrowest float whose rounding leaves an iteration its margin of the residual's bound."""
    dtype = source.dtype
    rounding = source.engine.products.gram_rounding(dtype, source.n_features)
    return dtype if rounding <= (1 - ITERATION_MARGIN) * contract.residual else source.engine.wide


def _follow(
    plan: Plan, data: Centred, request: Request, workload: Workload, options: Options
) -> tuple[Eigenpairs, Centred, Plan]:
    """Try the plan's methods in turn. Give the pairs, and the data and plan that found them."""
    while True:
        if request.share is not None:
            affordable = plan.candidates[0].affordable
            request = replace(request, share=request.share._replace(affordable=affordable))
        try:
            return *plan.method.solve(data, request, plan.budget(workload)), plan
        except GaveUp as error:
            failed, plan = plan.method.solver, plan.fallback(str(error))
            if not plan.candidates:
                raise ValueError(
                    f"The {failed} solver cannot meet the accuracy contract, as {error}. Ask for "
                    "fewer components, or pass a larger tol."
                ) from None
        except TooMany as error:
            plan = plan.fallback("no faster solver has room for the share", error.count)
            if not plan.candidates:
                refuse(workload, options.solver, error.count, is_share=True)
