//! Leading eigenpairs of a symmetric operator. This module does not depend on kernels.

mod corrected_operator;
mod davidson;
mod explicit;
mod operator;
mod solution;
mod subspace;
#[cfg(test)]
mod tests;

pub(crate) use corrected_operator::SubspaceCorrectedOperator;
pub(crate) use davidson::{DavidsonOptions, MAX_ITERATIONS, MIN_VECTOR_COUNT, STAGE};
pub(crate) use explicit::{
    compute_eigenpairs, compute_eigenpairs_within, compute_eigenvalues, estimate_dense_cost,
    measure_residuals, solve_dense, try_solve_iterative,
};
pub(crate) use operator::{BlockOperator, Operator};
pub(crate) use solution::{
    EigenSolution, NEGATIVE_FRACTION, ZERO_FRACTION, compute_relative_residual, estimate_roundoff,
    get_cluster_tolerance, get_residual_tolerance,
};
