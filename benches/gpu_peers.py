"""The peers of the GPU benchmark, in PyTorch and CuPy. The kernel is RBF with gamma 1 / d."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

# Entries in a chunk of the kernel matrix: 2 GB in float64, so that launch latency is negligible.
CHUNK_ENTRY_COUNT = 1 << 28

# cuBLAS selects its fastest kernels for rows that are multiples of 16 bytes.
COLUMN_MULTIPLE = 4

# These bound the time of a solver that does not converge.
MAX_BLOCK_COUNT = 30
MAX_LANCZOS_STEPS = 300


def augment_rows(x: Tensor, *, is_left: bool) -> Tensor:
    """Append columns to x (n, d), so that `left @ right.T` is the kernel's exponent."""
    row_count, column_count = x.shape
    width = -(-(column_count + 2) // COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    augmented = x.new_zeros(row_count, width)
    torch.mul(x, 2 / column_count if is_left else 1, out=augmented[:, :column_count])
    norm_column, ones_column = (-1, -2) if is_left else (-2, -1)
    augmented[:, norm_column] = torch.linalg.vector_norm(x, dim=1).square_().div_(-column_count)
    augmented[:, ones_column] = 1
    return augmented


def compute_kernel(x: Tensor) -> Tensor:
    """Return K(x, x), of shape (n, n)."""
    return (augment_rows(x, is_left=True) @ augment_rows(x, is_left=False).T).exp_()


def iter_kernel_chunks(x: Tensor, basis: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield each range of rows of x with its rows of K(x, basis), in one reused buffer."""
    left, right = augment_rows(x, is_left=True), augment_rows(basis, is_left=False)
    chunk_rows = min(len(x), max(128, CHUNK_ENTRY_COUNT // len(basis) // 128 * 128))
    buffer = x.new_empty(chunk_rows, len(basis))
    for start in range(0, len(x), chunk_rows):
        rows = slice(start, min(start + chunk_rows, len(x)))
        yield rows, torch.mm(left[rows], right.T, out=buffer[: rows.stop - start]).exp_()


def multiply_in_chunks(x: Tensor, basis: Tensor, vectors: Tensor) -> Tensor:
    """Return K(x, basis) @ vectors, for vectors of shape (len(basis), k)."""
    product = x.new_empty(len(x), vectors.shape[1])
    for rows, chunk in iter_kernel_chunks(x, basis):
        torch.mm(chunk, vectors, out=product[rows])
    return product


def _orthonormalize(block: Tensor) -> Tensor:
    """Return an orthonormal basis of the columns of `block`, by two rounds of Cholesky QR."""
    identity = torch.eye(block.shape[1], dtype=block.dtype, device=block.device)
    for _ in range(2):
        factor = torch.linalg.cholesky_ex(block.T @ block, upper=True).L
        block = block @ torch.linalg.solve_triangular(factor, identity, upper=True)
    return block


def _solve_block_krylov(
    multiply: Callable[[Tensor], Tensor], x: Tensor, k: int, block_size: int, tolerance: float
) -> Tensor:
    """Return the scores (n, k), by block Lanczos with full reorthogonalization in float64.

    `multiply` applies the uncentered kernel matrix in the dtype of x.
    """
    options = {"dtype": torch.float64, "device": x.device}
    capacity = MAX_BLOCK_COUNT * block_size
    # The basis vectors are rows, so that each leading part is contiguous.
    basis = torch.empty(capacity, len(x), **options)
    projection = torch.zeros(capacity, capacity, **options)
    generator = torch.Generator(x.device).manual_seed(0)
    remainder = torch.randn(len(x), block_size, generator=generator, **options)
    remainder -= remainder.mean(0)
    for end in range(block_size, capacity + 1, block_size):
        block, start, vectors = _orthonormalize(remainder), end - block_size, basis[:end]
        basis[start:end] = block.T
        remainder = multiply(block.to(x.dtype)).double()
        remainder -= remainder.mean(0)
        for _ in range(2):
            coefficients = vectors @ remainder
            remainder.addmm_(vectors.T, coefficients, alpha=-1)
            projection[:end, start:end] += coefficients
        # No random start converges in fewer blocks, so the Rayleigh-Ritz step would be wasted.
        if end < 4 * block_size:
            continue
        values, rotation = torch.linalg.eigh(projection[:end, :end], UPLO="U")
        values, rotation = values[-k:].flip(0), rotation[:, -k:].flip(1)
        residuals = torch.linalg.vector_norm(remainder @ rotation[start:], dim=0)
        if bool((residuals <= tolerance * values).all()):
            return (vectors.T @ (rotation * values.sqrt())).to(x.dtype)
    raise RuntimeError(f"block Krylov did not converge in {MAX_BLOCK_COUNT} blocks")


def fit_stored_krylov(x: Tensor, k: int, block_size: int, tolerance: float) -> Tensor:
    """Return the scores (n, k), with K stored."""
    return _solve_block_krylov(compute_kernel(x).mm, x, k, block_size, tolerance)


def fit_chunked_krylov(x: Tensor, k: int, block_size: int, tolerance: float) -> Tensor:
    """Return the scores (n, k), with K recomputed in chunks for each product."""
    return _solve_block_krylov(
        lambda block: multiply_in_chunks(x, x, block), x, k, block_size, tolerance
    )


def fit_stored_eigsh(x: Tensor, k: int, absolute_tolerance: float) -> Tensor:
    """Return the scores (n, k), with K stored and CuPy's thick-restart Lanczos solver."""
    import cupy
    from cupyx.scipy.sparse.linalg import LinearOperator, eigsh

    # The operator is in a reference cycle, so it must not own the matrix after the call.
    stored = [compute_kernel(x)]

    def multiply(vector: cupy.ndarray) -> cupy.ndarray:
        tensor = torch.as_tensor(vector, device=x.device).reshape(-1)
        product = stored[0].mv(tensor - tensor.mean())
        return cupy.asarray(product.sub_(product.mean()))

    operator = LinearOperator((len(x), len(x)), matvec=multiply, dtype=cupy.asarray(x).dtype)
    try:
        values, vectors = eigsh(
            operator, k, which="LA", tol=absolute_tolerance, maxiter=MAX_LANCZOS_STEPS
        )
    finally:
        stored.clear()
    return torch.as_tensor(vectors * cupy.sqrt(values), device=x.device).flip(1)


def transform_in_chunks(x: Tensor, basis: Tensor, dual: Tensor, intercepts: Tensor) -> Tensor:
    """Return the scores (n, k) of new rows, for centered coefficients `dual` (len(basis), k)."""
    return multiply_in_chunks(x, basis, dual).sub_(intercepts)


def fit_landmarks(x: Tensor, k: int, landmark_count: int) -> Tensor:
    """Return the scores (n, k) by Nyström's method on uniform landmarks, in two passes."""
    generator = torch.Generator(x.device).manual_seed(0)
    landmarks = x[torch.randperm(len(x), generator=generator, device=x.device)[:landmark_count]]
    scatter, sums = x.new_zeros(landmark_count, landmark_count), x.new_zeros(landmark_count)
    for _, chunk in iter_kernel_chunks(x, landmarks):
        scatter.addmm_(chunk.T, chunk)
        sums += chunk.sum(0)
    scatter.addr_(sums, sums, alpha=-1 / len(x))
    factor = torch.linalg.cholesky(compute_kernel(landmarks))
    half_whitened = torch.linalg.solve_triangular(factor, scatter, upper=False)
    whitened = torch.linalg.solve_triangular(factor, half_whitened.T, upper=False)
    axes = torch.linalg.eigh(whitened).eigenvectors[:, -k:].flip(1)
    dual = torch.linalg.solve_triangular(factor.T, axes, upper=True)
    return transform_in_chunks(x, landmarks, dual, sums @ dual / len(x))


def fit_pca(x: Tensor, k: int) -> Tensor:
    """Return the scores (n, k), from the eigenvectors of the covariance matrix."""
    centered = x - x.mean(0)
    return centered @ torch.linalg.eigh(centered.T @ centered).eigenvectors[:, -k:].flip(1)
