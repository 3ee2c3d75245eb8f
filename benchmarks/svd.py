"""Race `anypca.svd` against the settings of `svd_lowrank` and `svds` that meet the contract, and a
refresh with `steps` against `svd_lowrank` at its defaults.

python benchmarks/svd.py [WORD ...]     only the races whose titles hold one of the words
"""

import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse.linalg
import torch

import anypca
import inputs
from measure import RESULTS, Entrant, duration, print_kernels, race, report

from contract import svd_excess  # isort: skip

K, MOST_ITERATIONS = 64, 30
SVDS_TOL = 0.01  # SciPy squares it. It is looser than the default, and still meets the contract
Judge = Callable[[Any], float]
GPT2_WEIGHTS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
REFRESH_RANKS, REFRESH_STEPS = (8, 128), (1, 2)
TRAINING_STEPS, BATCH = 4, (8, 128)  # sequences and tokens


def gpt2_weight(name: str) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "np") as file:
        return file.get_tensor(f"transformer.{name}.weight")


def weights() -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    yield "a weight whose squared singular values fall as 1/i", partial(inputs.harmonic, 4096, 4096)
    for name in (f"h.3.{part}" for part in GPT2_WEIGHTS):
        yield f"distilgpt2's {name}", partial(gpt2_weight, name)


def judge_for(x: np.ndarray) -> Judge:
    wide = x.astype(float)
    squares = np.linalg.eigvalsh(wide.T @ wide if x.shape[0] > x.shape[1] else wide @ wide.T)
    return lambda answer: max(svd_excess(answer, wide, abs(squares[::-1]) ** 0.5).values())


def lowrank(x: torch.Tensor, q: int, niter: int, k: int = K) -> tuple[Any, ...]:
    torch.manual_seed(0)
    u, s, v = torch.svd_lowrank(x, q, niter)
    return u[:, :k], s[:k], v[:, :k].mT


def svds(x: np.ndarray, solver: str) -> tuple[Any, ...]:
    u, s, vh = scipy.sparse.linalg.svds(x, K, tol=SVDS_TOL, solver=solver, rng=0)
    return u[:, ::-1], s[::-1], vh[::-1]


def fewest_iterations(excess: Callable[[int], float]) -> int:
    """That meet the contract. The error falls geometrically, so few trials are needed."""
    first, second = math.log(excess(4)), math.log(excess(8))
    niter = min(max(int(4 + 4 * first / max(first - second, 0.1)), 1), MOST_ITERATIONS)
    while niter > 1 and excess(niter - 1) <= 1:
        niter -= 1
    while niter < MOST_ITERATIONS and excess(niter) > 1:
        niter += 1
    return niter


def field(x: np.ndarray, judge: Judge) -> dict[str, Entrant]:
    """`svds`, and each width of `svd_lowrank` with the fewest iterations that meet the contract."""
    tensor = torch.from_numpy(x)
    entrants: dict[str, Entrant] = {"anypca": partial(anypca.svd, tensor, K)}
    for q in (2 * K, 3 * K, 4 * K):
        niter = fewest_iterations(lambda niter, q=q: judge(lowrank(tensor, q, niter)))
        entrants[f"svd_lowrank, q={q}, niter={niter}"] = partial(lowrank, tensor, q, niter)
    for solver in ("arpack", "propack"):
        entrants[f"svds, {solver}"] = partial(svds, x, solver)
    return entrants


@cache
def gpt2_gradients() -> dict[str, np.ndarray]:
    """Those of the fourth block in successive steps of Adam, each on new text."""
    file = RESULTS / "gradients-of-distilgpt2.npz"
    if not file.exists():
        import pydoc_data.topics

        from transformers import AutoModelForCausalLM, AutoTokenizer

        name = "distilbert/distilgpt2"
        words = " ".join(pydoc_data.topics.topics.values()).split()
        ids = AutoTokenizer.from_pretrained(name)(" ".join(words), verbose=False).input_ids
        model = AutoModelForCausalLM.from_pretrained(name)
        optimiser, seen = torch.optim.Adam(model.parameters(), 5e-5), {}
        for batch in torch.tensor(ids[: TRAINING_STEPS * math.prod(BATCH)]).reshape(-1, *BATCH):
            optimiser.zero_grad()
            model(batch, labels=batch).loss.backward()
            optimiser.step()
            for part in GPT2_WEIGHTS:
                gradient = model.get_parameter(f"transformer.h.3.{part}.weight").grad
                seen.setdefault(part, []).append(gradient.numpy())
        RESULTS.mkdir(exist_ok=True)
        np.savez(file, **seen)
    return dict(np.load(file))


def race_a_refresh(title: str, gradients: torch.Tensor, k: int) -> None:
    """On the last gradient. Each start comes from the same refresh of all the earlier ones."""
    *earlier, x = gradients
    entrants: dict[str, Entrant] = {}
    for steps in REFRESH_STEPS:
        start = None
        for gradient in earlier:
            start = anypca.svd(gradient, k, start=start, steps=steps).Vh
        entrants[f"anypca, steps={steps}"] = partial(anypca.svd, x, k, start=start, steps=steps)
    entrants["anypca, to the contract"] = partial(anypca.svd, x, k)
    entrants["svd_lowrank"] = partial(lowrank, x, k, 2, k)
    results, best = race(entrants), torch.linalg.svdvals(x)[:k].square().sum()
    print(f"\n{x.shape[0]} × {x.shape[1]} float32, k = {k}: {title}")
    print(f"  {'':26}{'time':>10}{'speed':>8}{'energy in Vh':>15}{'in U':>8}")
    for result in results:
        u, _, vh = entrants[result.name]()
        in_vh, in_u = (part.square().sum() / best for part in (x @ vh.mT, u.mT @ x))
        print(
            f"  {result.name:26}{duration(result.seconds):>10}"
            f"{results[-1].seconds / result.seconds:>7.1f}×{in_vh:>15.1%}{in_u:>8.1%}",
            flush=True,
        )


def is_wanted(title: str) -> bool:
    return len(sys.argv) == 1 or any(word in title for word in sys.argv[1:])


if __name__ == "__main__":
    print_kernels()
    for title, make in weights():
        if is_wanted(title):
            x = make()
            judge = judge_for(x)
            results = race(field(x, judge), judge, patience=1.5)
            report(f"{x.shape[0]} × {x.shape[1]} float32, k = {K}: {title}", results)
    for part in GPT2_WEIGHTS:
        if is_wanted(title := f"a refresh for the gradient of distilgpt2's h.3.{part}"):
            for k in REFRESH_RANKS:
                race_a_refresh(title, torch.from_numpy(gpt2_gradients()[part]), k)
