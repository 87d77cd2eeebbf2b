//! A landmark fit over a table that is never in memory at once, within a memory budget.

use kpca::{Gamma, Input, Kernel, KernelPca, Result, RowSource, Rows, Run, datasets};

/// Stands in for a file: it makes the same chunks each time that it is read.
struct Roll {
    chunks: u64,
}

impl RowSource for Roll {
    fn scan(&mut self, visit: &mut dyn FnMut(Rows<'_>) -> Result<()>) -> Result<()> {
        (0..self.chunks)
            .try_for_each(|seed| visit(datasets::swiss_roll(10_000, seed)?.rows.as_rows()))
    }
}

fn main() -> Result<()> {
    let settings =
        KernelPca::new(Kernel::rbf(Gamma::Median)).standardize(true).components(3).landmarks(50);
    let model = Run::new()
        .max_memory(500_000_000)
        .install(|| settings.fit_source(&mut Roll { chunks: 20 }))?;

    println!(
        "{} rows; shares of the variance {:.3?}",
        model.rows(),
        model.explained_variance_ratio()
    );
    println!("The eigenvalues' relative error is about {:.0e}.", model.report().error_estimate);
    Ok(())
}
