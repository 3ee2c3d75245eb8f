"""The data that the benchmarks run on."""

import numpy as np
import scipy.sparse

from measure import RESULTS


def gaussian(n: int, d: int, deviations: np.ndarray, dtype: str, seed: int = 0) -> np.ndarray:
    """Normal rows with these principal deviations, along axes that mix up to 1024 features."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, d), dtype=dtype)
    x *= rng.permutation(deviations).astype(dtype)
    for start in range(0, d, 1024):
        panel = x[:, start : start + 1024]
        if start == 0 or panel.shape[1] < 1024:
            rotation = np.linalg.qr(rng.standard_normal((panel.shape[1],) * 2))[0].astype(dtype)
        panel[...] = panel @ rotation
    return x


def harmonic(n: int, d: int, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    """Variances that fall as 1/i."""
    return gaussian(n, d, np.arange(1, d + 1) ** -0.5, dtype, seed)


def off_centre(n: int, d: int, dtype: str = "float32") -> np.ndarray:
    """`harmonic` rows whose means are half of their column's deviation, as real data have some."""
    x = harmonic(n, d, dtype)
    x += x[:1000].std(axis=0) / 2
    return x


def harmonic_complex(n: int, d: int) -> np.ndarray:
    """As `off_centre`, in complex64 and along Fourier modes."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 2 * d), dtype="float32").view("complex64")
    x *= rng.permutation(np.arange(1, d + 1) ** -0.5).astype("float32")
    x = np.fft.fft(x, norm="ortho")
    return x + x[:1000].std(axis=0) / 2


def word_counts(n: int, d: int, entries: int) -> scipy.sparse.csr_array:
    """A sparse matrix whose columns fill as words do, by a Zipf–Mandelbrot law."""
    rng = np.random.default_rng(0)
    frequency = 1 / (np.arange(d) + 20.0)
    columns = rng.choice(d, entries, p=frequency / frequency.sum()).astype(np.int32)
    rows = rng.integers(n, size=entries, dtype=np.int32)
    values = rng.exponential(size=entries).astype(np.float32)
    return scipy.sparse.csr_array((values, (rows, columns)), shape=(n, d))


def gpt2_activations(tokens: int = 32_768) -> dict[str, np.ndarray]:
    """The residual stream and the MLP of distilgpt2's fourth block, on the language reference."""
    cache = RESULTS / f"distilgpt2-{tokens}.npz"
    if not cache.exists():
        import pydoc_data.topics

        import torch
        from transformers import AutoModel, AutoTokenizer

        name = "distilbert/distilgpt2"
        text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
        ids = AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids[:tokens]
        model, seen = AutoModel.from_pretrained(name, n_layer=4), {"residual": [], "mlp": []}
        model.h[3].register_forward_pre_hook(lambda _, args: seen["residual"].append(args[0]))
        model.h[3].mlp.act.register_forward_hook(lambda _, __, out: seen["mlp"].append(out))
        with torch.inference_mode():
            for batch in torch.tensor(ids).reshape(-1, 16, 128):
                model(batch)
        RESULTS.mkdir(exist_ok=True)
        np.savez(cache, **{key: torch.cat(parts).flatten(0, 1) for key, parts in seen.items()})
    return dict(np.load(cache))
