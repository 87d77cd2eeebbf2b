//! `kpca sample`

use std::num::NonZeroUsize;

use kpca::{Run, datasets};

use super::Job;
use super::outputs::TableOutput;
use crate::error::Result;
use crate::io::read::StringColumn;
use crate::io::write::{ColumnHeader, ColumnValues, ValueType};
use crate::memory::TableSize;

/// Three coordinates and the label.
const MAX_COLUMN_COUNT: usize = 4;

/// The memory of a row in units of eight bytes: its coordinates, and its label as a reference and
/// as a cell.
const VALUES_PER_ROW: usize = 7;

const EXAMPLES: &str = "\
Examples:
  kpca sample circles | kpca fit - --gamma 2 --label label --plot circles.png
  kpca sample moons -n 200 -o moons.csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(value_enum, ignore_case = true)]
    shape: Shape,

    /// The number of rows
    #[arg(short = 'n', long, default_value = "500", value_name = "N")]
    rows: NonZeroUsize,

    /// The random seed of the noise
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,

    #[command(flatten)]
    output: TableOutput,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    /// Two rings, which --gamma 2 separates
    Circles,
    /// Two half circles, which --gamma 15 separates
    Moons,
    /// A rolled-up sheet in three dimensions
    SwissRoll,
}

pub fn run(args: &Args, job: &mut Job) -> Result<()> {
    let outputs = args.output.validate(&[])?;
    job.plan_memory(None, &outputs);
    job.budget.result_column_count = MAX_COLUMN_COUNT;
    let size = TableSize::estimate_numeric(args.rows.get(), VALUES_PER_ROW);
    job.budget.require("the sample", size.bytes + job.budget.estimate_output_bytes(&size))?;
    let destination = outputs.table;
    let generate = match args.shape {
        Shape::Circles => datasets::circles,
        Shape::Moons => datasets::moons,
        Shape::SwissRoll => datasets::swiss_roll,
    };
    let run = Run::current().max_memory(job.budget.get_working_bytes(0));
    let sample = run.install(|| generate(args.rows.get(), args.seed))?;
    let labels: StringColumn = sample.labels.iter().collect();
    let coordinates =
        ["x", "y", "z"].into_iter().take(sample.rows.columns()).map(ColumnHeader::number);
    let headings: Vec<_> =
        coordinates.chain([ColumnHeader::text("label", ValueType::Text)]).collect();
    let cells: Vec<_> =
        ColumnValues::from_matrix(&sample.rows).chain([ColumnValues::Text(&labels)]).collect();
    destination.write(&headings, args.rows.get(), |append| append(&cells))?;
    if destination.is_numbers_only() {
        job.summary.add_note("an .npy file holds the numbers only, without the labels");
    }
    Ok(())
}
