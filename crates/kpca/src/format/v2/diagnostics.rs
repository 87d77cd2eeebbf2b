//! Fit reports and warnings. Reading them never fails: unknown values are skipped.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::format::document::{Document, Field};
use crate::report::{FitReport, SolverKind, Warning};

fn parse_warnings(list: &Value) -> Vec<Warning> {
    list.as_array().into_iter().flatten().filter_map(|it| Warning::deserialize(it).ok()).collect()
}

impl Field<'_> for Vec<Warning> {
    fn write(self, document: &mut Document<'_>, key: &str) {
        document.diagnostics[key] = json!(self);
    }

    fn read(document: &mut Document<'_>, key: &str) -> Result<Self> {
        Ok(parse_warnings(&document.diagnostics[key]))
    }
}

impl Field<'_> for FitReport {
    fn write(self, document: &mut Document<'_>, key: &str) {
        document.diagnostics[key] = json!({
            "solver": self.solver,
            "exact": self.exact,
            "passes": self.passes,
            "residual": self.residual,
            "error_estimate": self.error_estimate,
            "warnings": self.warnings,
            "device": self.device,
            "precision": self.precision,
        });
    }

    fn read(document: &mut Document<'_>, key: &str) -> Result<Self> {
        let report = &document.diagnostics[key];
        Ok(Self {
            solver: SolverKind::deserialize(&report["solver"]).unwrap_or(SolverKind::Unknown),
            exact: report["exact"] == true,
            passes: usize::deserialize(&report["passes"]).unwrap_or(0),
            residual: report["residual"].as_f64().unwrap_or(f64::NAN),
            error_estimate: report["error_estimate"].as_f64().unwrap_or(f64::NAN),
            warnings: parse_warnings(&report["warnings"]),
            device: report["device"].as_str().unwrap_or("unknown").into(),
            precision: Deserialize::deserialize(&report["precision"]).unwrap_or_default(),
        })
    }
}
