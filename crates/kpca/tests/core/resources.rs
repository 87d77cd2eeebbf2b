//! The memory and threads that a fit asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kpca::{Error, Gamma, Kernel, KernelPca, MatrixView, Pca, Reducer, Run};

use crate::reference::make_data;

#[test]
fn estimated_memory_suffices_and_a_quarter_of_it_does_not() {
    let rbf = KernelPca::new(Kernel::rbf(Gamma::Median));
    let cases: [(Reducer, usize, usize); 7] = [
        (Pca::new().components(3).standardize(true).into(), 900, 300),
        (Pca::new().components(3).into(), 20, 5000),
        (Pca::new().into(), 400, 60),
        (KernelPca::new(Kernel::linear()).components(3).into(), 900, 300),
        (rbf.clone().into(), 200, 5),
        (rbf.clone().components(30).into(), 1100, 20),
        (rbf.components(3).landmarks(40).into(), 1200, 20),
    ];
    for (reducer, row_count, column_count) in cases {
        let (x, run) = (make_data(row_count, column_count, 1), Run::new().threads(3));
        let bytes = run.install(|| reducer.estimate_min_bytes(row_count, column_count, false));
        let fit = |bytes| run.clone().max_memory(bytes).install(|| reducer.fit(&x).map(drop));
        assert!(fit(bytes).is_ok(), "{reducer:?}: {:?}", fit(bytes));
        assert!(matches!(fit(bytes / 4), Err(Error::Memory { .. })), "{reducer:?}");
    }
}

#[test]
fn memory_estimate_of_a_huge_shape_does_not_overflow() {
    let rbf = KernelPca::new(Kernel::rbf(1.0));
    for reducer in [Reducer::from(Pca::new()), rbf.clone().into(), rbf.landmarks(1 << 30).into()] {
        for exponent in 24..64 {
            for is_streamed in [false, true] {
                assert!(reducer.estimate_min_bytes(1 << exponent, 1 << 20, is_streamed) > 1 << 40);
            }
        }
    }
}

#[test]
fn only_a_fit_with_parallel_work_reads_the_default_thread_count() {
    let reads_thread_count = |reducer: &Reducer, x: MatrixView<'_>| {
        let was_read = Arc::new(AtomicBool::new(false));
        let flag = was_read.clone();
        let run = Run::new().default_threads(move || {
            flag.store(true, Ordering::Relaxed);
            2
        });
        run.install(|| reducer.fit_transform(x)).unwrap();
        was_read.load(Ordering::Relaxed)
    };
    let kernel_pca = KernelPca::new(Kernel::rbf(0.1)).components(2);
    for reducer in [Pca::new().components(2).into(), kernel_pca.into()] {
        assert!(!reads_thread_count(&reducer, make_data(100, 8, 1).view()), "{reducer:?}");
        assert!(reads_thread_count(&reducer, make_data(1000, 200, 1).view()), "{reducer:?}");
    }
}
