"""The steps of MAGIC (Yuan, Liu, Fan and Li, arXiv 2609.21018), on padded batches."""

from array_api_compat import device

from magic_vdb.compression.batch import Array, Batch, namespace

SHARPEST_DIRECT = 0.05
"""Down to this temperature, exp(cosine / temperature) stays within e^20 and needs no shift in float32."""

_TOKEN_BLOCK = 250


def farthest_first(rows: Array, real: Array, count: int, gain: Array | None = None) -> Array:
    """(B, count) indices of spread-out rows, each maximising gain x cosine distance to those before it.

    `rows` is (B, N, D) of unit length and `real` (B, N) is 0 for padding. The first pick has the largest (B, N)
    `gain` or, without one, lies nearest to the mean.
    """
    xp = namespace(rows)
    pages = xp.arange(rows.shape[0], device=device(rows))
    appeal = (rows @ (real[:, None, :] @ rows).mT)[..., 0] if gain is None else gain
    chosen = [xp.where(real > 0, appeal, -xp.inf).argmax(-1)]
    nearest = xp.where(real > 0, -real, xp.inf)
    for _ in range(count - 1):
        nearest = xp.maximum(nearest, (rows @ rows[pages, chosen[-1]][..., None])[..., 0])
        chosen.append((nearest if gain is None else (nearest - 1) * gain).argmin(-1))
    return xp.stack(chosen, axis=1)


def demand(batch: Batch, pool: Array, temperature: float) -> Array:
    """(B, N) how often each patch would win the MaxSim of a token of the (T, D) pool: a mean of softmaxes."""
    xp, real = batch.xp, batch.real[..., None]
    total = xp.zeros_like(real)
    pool = pool / temperature
    for start in range(0, pool.shape[0], _TOKEN_BLOCK):
        odds = batch.patches @ pool[start : start + _TOKEN_BLOCK].mT
        if temperature < SHARPEST_DIRECT:
            odds = xp.where(real > 0, odds, -xp.inf)
            odds -= xp.max(odds, axis=1, keepdims=True)
        xp.exp(odds, out=odds)
        total += odds @ (1 / (real.mT @ odds)).mT
    return (total * real)[..., 0] / pool.shape[0]


def sinkhorn(
    facets: Array, patches: Array, source: Array, slots: Array, entropy: float, iterations: int
) -> tuple[Array, Array]:
    """The (B, K, N) entropic transport plan for the cost 1 - f.p, with rows at any scale, and their (B, K, 1) sums.

    Patches send their (B, N) `source` mass, and the facets in `slots` receive equal shares. After one iteration the
    shares have not yet acted, which is transport with a free target.
    """
    xp = namespace(patches)
    logits = (facets / entropy) @ patches.mT
    source, slots = source[:, None, :], slots[..., None]
    if entropy < SHARPEST_DIRECT:
        return _sinkhorn_in_logs(logits, source, slots, iterations)
    kernel = xp.exp(logits, out=logits)
    open_slots = xp.astype(slots, kernel.dtype)
    share = open_slots * xp.sum(source, axis=-1, keepdims=True) / xp.sum(open_slots, axis=1, keepdims=True)
    facet_scale = open_slots
    for _ in range(iterations):
        patch_scale = source / (facet_scale.mT @ kernel)
        received = kernel @ patch_scale.mT
        facet_scale = share / received
    kernel *= patch_scale
    return kernel, received


def _sinkhorn_in_logs(logits: Array, source: Array, slots: Array, iterations: int) -> tuple[Array, Array]:
    xp = namespace(logits)

    def log_sum(values: Array, axis: int) -> Array:
        peak = xp.max(values, axis=axis, keepdims=True)
        return peak + xp.log(xp.sum(xp.exp(values - peak), axis=axis, keepdims=True))

    log_source = xp.where(source > 0, xp.log(xp.where(source > 0, source, 1.0)), -xp.inf)
    log_received = xp.zeros_like(logits[..., :1])
    for _ in range(iterations):
        sent = logits + log_source - log_sum(logits + xp.where(slots, -log_received, -xp.inf), 1)
        log_received = log_sum(sent, 2)
    return xp.exp(sent - log_received), xp.ones_like(log_received)
