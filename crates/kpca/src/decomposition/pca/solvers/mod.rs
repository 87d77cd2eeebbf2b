//! PCA's exact solvers.

mod graded;
mod gram;
mod iterative;
mod operator;
mod precision;
mod sample;
mod scatter;

pub(super) use gram::{convert_to_axes, decompose_gram};
pub(super) use scatter::{solve_f32_moments, solve_moments};

use super::solver_selection::{
    Problem, Resources, Selection, Solver, select_iterative_solver, select_solver,
};
use super::{Pca, memory};
use crate::backend::{DataCostModel, GramSide, get_backend};
use crate::data::{Matrix, Rows};
use crate::eigen::MAX_ITERATIONS;
use crate::error::{Error, Result};
use crate::linalg::Eigenpairs;
use crate::preprocessing::ScalerModel;
use crate::report::{FitReport, Precision};
use crate::runtime::Run;

/// A solver's result, before the signs and the component count are fixed.
pub(super) struct Solution {
    pub scaler: ScalerModel,
    /// The leading eigenpairs of the scatter matrix. Requested pairs that are absent are null.
    pub pairs: Eigenpairs,
    /// The sum of the eigenvalues that are not in `pairs`.
    pub remainder: f64,
    pub row_count: usize,
    pub report: FitReport,
    /// Whether the input was f32.
    pub is_f32: bool,
    /// The centered scatter matrix of the unscaled columns, if an uncentered fit formed it.
    pub centered_scatter: Option<Matrix>,
}

/// Solves PCA of `rows` with the cheapest exact solver, and passes the result to `build_model`.
pub(super) fn solve_rows<T>(
    settings: &Pca,
    rows: Rows<'_>,
    build_model: impl Fn(Solution) -> Result<T>,
) -> Result<T> {
    let context = FitContext::new(settings, rows)?;
    let FitContext { problem, resources, cost_model, .. } = context;
    let fit = |solver| compute_solution(&context, solver).and_then(&build_model);
    let solver = context.select_solver(problem.pair_count)?;
    let may_solve_directly =
        !matches!(solver, Solver::Iterative(options) if options.max_iterations >= MAX_ITERATIONS);
    match fit(solver) {
        // Only the spectrum shows that a direct solution needs refinement, and memory for it.
        Err(Error::Memory { .. }) if may_solve_directly => {
            fit(select_iterative_solver(&problem, resources, cost_model)?)
        }
        // A result that fails verification is recomputed by the most accurate solver.
        Err(error @ Error::Numerical(_))
            if !matches!(solver, Solver::Direct { try_f32: false })
                && problem.can_solve_directly(resources, cost_model) =>
        {
            match fit(Solver::Direct { try_f32: false }) {
                Err(Error::Memory { .. }) => Err(error),
                outcome => outcome,
            }
        }
        outcome => outcome,
    }
}

/// Computes the leading eigenpairs of the scatter matrix with `solver`.
fn compute_solution(context: &FitContext<'_>, solver: Solver) -> Result<Solution> {
    match (solver, context.problem.shape.gram_side()) {
        (Solver::Direct { try_f32 }, GramSide::Columns) => scatter::solve(context, try_f32),
        (Solver::Direct { try_f32 }, GramSide::Rows) => gram::solve(context, try_f32),
        (Solver::Iterative(options), _) => iterative::solve(context, options),
    }
}

/// The input of a fit, and the conditions that it runs under.
#[derive(Clone, Copy)]
struct FitContext<'a> {
    /// The input, with normalized weights.
    rows: Rows<'a>,
    /// The sum of those weights.
    row_count: usize,
    problem: Problem,
    resources: Resources,
    cost_model: &'static dyn DataCostModel,
    /// The maximum rank of the centered rows.
    max_rank: usize,
}

impl<'a> FitContext<'a> {
    fn new(settings: &Pca, rows: Rows<'a>) -> Result<Self> {
        let resources = Resources::from_current_run();
        let totals = rows.weights().totals();
        let rows = rows.normalize_weights_within(&totals)?;
        let max_rank = settings.get_max_rank(&totals, rows.columns());
        let problem = Problem {
            settings: *settings,
            shape: rows.into(),
            is_f32: rows.is_f32(),
            pair_count: settings.components.get_initial_count(max_rank),
            base_bytes: memory::estimate_base_bytes(rows, resources.max_memory),
        };
        let (row_count, cost_model) = (totals.row_count(), get_backend().data_cost_model());
        Ok(Self { rows, row_count, problem, resources, cost_model, max_rank })
    }

    /// Selects the solver for `pair_count` pairs, from a sample's spectrum if that is needed.
    fn select_solver(&self, pair_count: usize) -> Result<Solver> {
        let problem = Problem { pair_count, ..self.problem };
        match select_solver(&problem, self.resources, self.cost_model)? {
            Selection::Decided(solver) => Ok(solver),
            Selection::NeedsSample(pending) => {
                let block_size = pending.options.block_size;
                let eigenvalues =
                    sample::compute_spectrum(&problem.settings, self.rows, block_size)?;
                Ok(pending.resolve(eigenvalues.as_deref()))
            }
        }
    }

    /// Runs `solve` with the memory budget that remains after `base_bytes`.
    fn run_direct_solver<T>(&self, solve: impl FnOnce() -> Result<T>) -> Result<T> {
        Run::current().max_memory(self.resources.max_memory - self.problem.base_bytes).enter(solve)
    }

    /// Returns the precision in which the back end computes a Gram matrix if f32 is allowed.
    fn get_reduced_precision(&self) -> Precision {
        let is_supported = self.cost_model.supports_f32_gram(self.problem.shape);
        if is_supported { Precision::Float32 } else { Precision::Float64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Input;
    use crate::random::Random;
    use crate::report::SolverKind;

    /// Generates noise whose first column has standard deviation `scale`.
    fn generate_data(row_count: usize, column_count: usize, scale: f64) -> Matrix {
        let mut random = Random::new(1);
        Matrix::from_fn(row_count, column_count, |_, j| {
            random.normal() * if j == 0 { scale } else { 1.0 }
        })
    }

    #[test]
    fn report_gives_float32_only_if_f32_products_are_kept() {
        for (row_count, column_count) in [(3000, 100), (100, 3000)] {
            for (scale, expected) in [(3.0, Precision::Float32), (1e4, Precision::Float64)] {
                let (x, pca) =
                    (generate_data(row_count, column_count, scale), Pca::new().components(2));
                assert_eq!(pca.fit(&x).unwrap().report().precision, Precision::Float64);
                assert_eq!(pca.fit(x.convert::<f32>()).unwrap().report().precision, expected);
            }
        }
    }

    #[test]
    fn measured_residuals_keep_f32_products_for_small_eigenvalues() {
        let (x, pca) =
            (generate_data(20_000, 100, 50.0).convert::<f32>(), Pca::new().components(30));
        let (model, expected) = (pca.fit(&x).unwrap(), pca.fit(x.convert::<f64>()).unwrap());
        assert!(model.eigenvalues()[1] < precision::MIN_F32_FRACTION * model.eigenvalues()[0]);
        assert_eq!(model.report().precision, Precision::Float32);
        for (actual, expected) in model.eigenvalues().iter().zip(expected.eigenvalues()) {
            assert!((actual / expected - 1.0).abs() <= model.report().residual);
        }
    }

    #[test]
    fn failed_verification_is_retried_by_the_direct_f64_solver_if_it_fits() {
        let accept_only_direct_f64 = |Solution { report, .. }: Solution| match report.solver {
            SolverKind::Scatter if report.precision == Precision::Float64 => Ok(()),
            solver => Err(Error::Numerical(solver.to_string())),
        };
        let (settings, x) = (Pca::new().components(1), generate_data(3000, 400, 100.0));
        let solve = |rows: Rows<'_>| solve_rows(&settings, rows, accept_only_direct_f64);
        let get_report =
            |rows: Rows<'_>| solve_rows(&settings, rows, |solution| Ok(solution.report)).unwrap();

        assert_eq!(get_report(x.as_rows()).solver, SolverKind::Lanczos);
        assert!(solve(x.as_rows()).is_ok());
        let error =
            Run::new().threads(1).max_memory(1 << 20).install(|| solve(x.as_rows())).unwrap_err();
        assert!(matches!(error, Error::Numerical(solver) if solver == "lanczos"));

        let x = generate_data(3000, 100, 3.0).convert::<f32>();
        assert_eq!(get_report(x.as_rows()).precision, Precision::Float32);
        assert!(solve(x.as_rows()).is_ok());
    }
}
