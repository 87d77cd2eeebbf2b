//! Kernel PCA parts two rings that PCA cannot, and the model survives a trip through its file.

use kpca::{Kernel, KernelPca, Matrix, Model, Pca, Result, SavedModel, datasets};

/// The share of rows on their own ring's side of zero, along the first component.
fn separation(scores: &Matrix, labels: &[&str]) -> f64 {
    let agreeing = scores
        .iter_rows()
        .zip(labels)
        .filter(|(row, label)| (row[0] > 0.0) == (**label == "inner"));
    let share = agreeing.count() as f64 / labels.len() as f64;
    share.max(1.0 - share)
}

fn main() -> Result<()> {
    let (training, new) = (datasets::circles(10_000, 0)?, datasets::circles(1_000, 1)?);

    let linear = Pca::new().components(2).fit(&training.rows)?;
    println!(
        "PCA:        {:.1}% parted",
        100.0 * separation(&linear.transform(&new.rows)?, &new.labels)
    );

    let model = KernelPca::new(Kernel::rbf(2.0)).components(2).fit(&training.rows)?;
    println!(
        "Kernel PCA: {:.1}% parted",
        100.0 * separation(&model.transform(&new.rows)?, &new.labels)
    );
    println!(
        "by the {} route, with residual {:.0e}",
        model.report().solver,
        model.report().residual
    );

    let bytes = SavedModel::new(model.clone()).to_bytes()?;
    if let Model::KernelPca(loaded) = SavedModel::from_bytes(&bytes)?.model {
        assert_eq!(loaded.transform(&new.rows)?, model.transform(&new.rows)?);
    }
    println!("The model file takes {} bytes.", bytes.len());
    Ok(())
}
