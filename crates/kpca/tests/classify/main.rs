//! Tests of the classifiers, the pipeline and the counting functions.

mod known_results;
mod pipeline;
mod training;
