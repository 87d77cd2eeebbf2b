//! The frozen reader of format version 1, which migrates a file to the keys of version 2.
//!
//! Version 1 is a JSON tree in which each array is the name of a tensor. This module only renames
//! and regroups, so the records of version 2 validate the result. It drops each `factor`, which is
//! either 1 or derived from gamma and the scaler.

use safetensors::Dtype;
use serde::Deserialize;
use serde_json::{Value, json};

use super::container::{Tensor, Tensors};
use super::document::{Document, make_key_error};
use super::make_read_error;
use crate::error::Result;

/// A pickle stores a model without its type. Each pair is a key and the type that it identifies;
/// the first key that is present decides.
const TYPE_BY_KEY: [(&str, &str); 7] = [
    ("axes", "pca"),
    ("form", "kernel_pca"),
    ("truncates", "incremental_pca"),
    ("method", "classifier"),
    ("classifier", "pipeline"),
    ("limits", "monitor"),
    ("moments", "scaler"),
];

/// Migrates the `content` of a model file or of a pickle.
pub(super) fn migrate<'a>(content: &Value, tensors: Tensors<'a>) -> Result<Document<'a>> {
    let document = Document {
        version: 2,
        columns: Deserialize::deserialize(&content["columns"]).map_err(make_read_error)?,
        notes: content["notes"].as_object().cloned().unwrap_or_default(),
        ..Document::default()
    };
    let mut migration = Migration { tensors, document };
    let (type_name, model) = identify_model(content.get("model").unwrap_or(content))?;
    migration.copy_value("type", &json!(type_name));
    migration.migrate_model(type_name, model)?;
    Ok(migration.document)
}

/// Returns the version 2 type and the fields of a model, which may be wrapped in an enum variant.
fn identify_model(model: &Value) -> Result<(&str, &Value)> {
    let first_field = model.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
    match first_field.filter(|(key, _)| *key != "form") {
        Some((key, fields)) if key == "kernel" => Ok(("kernel_pca", fields)),
        Some((key, fields)) => Ok((key, fields)),
        None => match TYPE_BY_KEY.iter().find(|(key, _)| model.get(key).is_some()) {
            Some((_, type_name)) => Ok((type_name, model)),
            None => Err(make_read_error("its version 1 content is not a model")),
        },
    }
}

struct Migration<'a> {
    /// The tensors that have not been moved yet. Each moves once, which bounds the allocation.
    tensors: Tensors<'a>,
    document: Document<'a>,
}

impl<'a> Migration<'a> {
    fn copy_value(&mut self, key: &str, value: &Value) {
        if !value.is_null() {
            self.document.model.insert(key.into(), value.clone());
        }
    }

    fn take_tensor(&mut self, key: &str, name: &Value) -> Result<Tensor<'a>> {
        let tensor = name.as_str().and_then(|name| self.tensors.remove(name));
        tensor.ok_or_else(|| make_key_error(key, format_args!("is missing (tensor {name})")))
    }

    fn move_tensor(&mut self, key: &str, name: &Value) -> Result<()> {
        let tensor = self.take_tensor(key, name)?;
        self.document.tensors.insert(key.into(), tensor);
        Ok(())
    }

    /// Version 1 omits an unused array, or stores it with no elements.
    fn move_optional_tensor(&mut self, key: &str, name: &Value) -> Result<()> {
        if !name.is_null() {
            self.move_tensor(key, name)?;
            self.document.tensors.retain(|other, tensor| other != key || !tensor.data.is_empty());
        }
        Ok(())
    }

    fn migrate_model(&mut self, type_name: &str, model: &Value) -> Result<()> {
        match type_name {
            "scaler" => self.migrate_scaler(model),
            "pca" => self.migrate_pca(model),
            "incremental_pca" => self.migrate_incremental_pca(model),
            "kernel_pca" => self.migrate_kernel_pca(&model["form"]),
            "classifier" => self.migrate_classifier(model),
            "pipeline" => {
                self.migrate_reduction(&model["reduction"])?;
                self.migrate_classifier(&model["classifier"])
            }
            "monitor" => self.migrate_monitor(model),
            _ => Err(make_key_error("type", format_args!("{type_name:?} is unknown"))),
        }
    }

    fn migrate_reduction(&mut self, reduction: &Value) -> Result<()> {
        match reduction.get("pca") {
            Some(pca) => self.migrate_pca(pca),
            None => self.migrate_kernel_pca(&reduction["kernel"]["form"]),
        }
    }

    fn migrate_statistics(&mut self, prefix: &str, moments: &Value) -> Result<()> {
        let key = |name: &str| format!("{prefix}.statistics.{name}");
        self.move_tensor(&key("counts"), &moments["weight"])?;
        self.move_tensor(&key("origin"), &moments["origin"])?;
        self.move_tensor(&key("mean_offset"), &moments["offset"])?;
        self.move_tensor(&key("sum_squared_deviations"), &moments["squares"])
    }

    fn migrate_scaler(&mut self, scaler: &Value) -> Result<()> {
        self.copy_value("scaler.with_mean", &scaler["settings"]["with_mean"]);
        self.copy_value("scaler.with_std", &scaler["settings"]["with_std"]);
        self.migrate_statistics("scaler", &scaler["moments"])
    }

    fn migrate_spectrum(&mut self, spectrum: &Value) -> Result<()> {
        self.copy_value("spectrum.trace", &spectrum["trace"]);
        self.copy_value("spectrum.row_count", &spectrum["rows"]);
        let mut report = spectrum["report"].as_object().cloned().unwrap_or_default();
        report.insert("device".into(), json!("cpu"));
        self.document.diagnostics["spectrum.fit_report"] = report.into();
        self.move_tensor("spectrum.eigenvalues", &spectrum["eigenvalues"])
    }

    fn migrate_pca(&mut self, pca: &Value) -> Result<()> {
        self.copy_value("pca.whiten", &pca["whiten"]);
        self.copy_value("pca.noise_variance", &pca["noise_variance"]);
        self.move_tensor("pca.components", &pca["axes"])?;
        self.migrate_scaler(&pca["scaler"])?;
        self.migrate_spectrum(&pca["spectrum"])
    }

    fn migrate_incremental_pca(&mut self, model: &Value) -> Result<()> {
        let (settings, moments) = (&model["settings"], &model["moments"]);
        let components = &settings["components"];
        let number = components.get("count").or(components.get("share"));
        self.copy_value("incremental.n_components", number.unwrap_or(components));
        self.copy_value("incremental.whiten", &settings["whiten"]);
        self.copy_value("incremental.standardize", &settings["standardize"]);
        self.copy_value("incremental.truncated", &model["truncates"]);
        if moments["rows"] != 0 {
            self.copy_value("incremental.moments.row_count", &moments["rows"]);
            self.move_tensor("incremental.moments.origin", &moments["origin"])?;
            self.move_tensor("incremental.moments.mean_offset", &moments["offset"])?;
            self.move_tensor("incremental.moments.scatter", &moments["scatter"])?;
        }
        if let truncated @ Value::Object(_) = &model["truncated"] {
            self.copy_value("incremental.low_rank.error_bound", &truncated["dropped"]);
            self.move_tensor("incremental.low_rank.factor", &truncated["factor"])?;
            self.migrate_statistics("incremental.low_rank", &truncated["columns"])?;
        }
        self.move_optional_tensor("incremental.buffered_rows", &model["waiting"])
    }

    fn migrate_kernel(&mut self, kernel: &Value) {
        self.copy_value("kernel.name", &kernel["family"]);
        self.copy_value("kernel.degree", &kernel["degree"]);
        self.copy_value("kernel.coef0", &kernel["coef0"]);
        // Version 1 also stores a gamma that the kernel does not use.
        if !matches!(kernel["family"].as_str(), Some("linear" | "cosine" | "precomputed")) {
            self.copy_value("kernel.gamma", &kernel["gamma"]["value"]);
        }
    }

    fn migrate_table(&mut self, prefix: &str, table: &Value) -> Result<()> {
        let Some(sparse) = table.get("sparse") else {
            return self.move_tensor(&format!("{prefix}.values"), &table["dense"]);
        };
        self.move_tensor(&format!("{prefix}.values"), &sparse["values"])?;
        self.move_tensor(&format!("{prefix}.indices"), &sparse["indices"])?;
        self.move_tensor(&format!("{prefix}.indptr"), &sparse["starts"])
    }

    fn migrate_sum(&mut self, prefix: &str, sum: &Value) -> Result<()> {
        let (evaluator, key) = (&sum["evaluator"], |name: &str| format!("{prefix}.{name}"));
        let kernel_offset = evaluator["less_one"].as_bool().map(f64::from);
        self.copy_value(&key("kernel_offset"), &json!(kernel_offset));
        self.copy_value(&key("allow_float32"), &sum["single"]);
        self.move_tensor(&key("shift"), &evaluator["affine"]["shift"])?;
        self.move_optional_tensor(&key("reference_point"), &evaluator["anchor"])?;
        self.move_optional_tensor(&key("reference_direction"), &evaluator["direction"])?;
        self.move_tensor(&key("dual_coefficients"), &sum["weights"])?;
        // Offsets are subtracted, and intercepts are added.
        let offsets = self.take_tensor(&key("intercepts"), &sum["offsets"])?;
        let intercepts = offsets.to_vector(offsets.get_length())?.into_iter().map(|it| -it);
        let intercepts = Tensor::from_values(Dtype::F64, intercepts);
        self.document.tensors.insert(key("intercepts"), intercepts);
        self.migrate_table(&key("basis"), &sum["basis"])
    }

    fn migrate_kernel_pca(&mut self, form: &Value) -> Result<()> {
        if let Some(linear) = form.get("linear") {
            self.migrate_kernel(&linear["kernel"]);
            return self.migrate_pca(&linear["pca"]);
        }
        if let Some(precomputed) = form.get("precomputed") {
            self.migrate_kernel(&precomputed["kernel"]);
            self.move_tensor("precomputed.column_means", &precomputed["centring"]["shift"])?;
            self.move_tensor("precomputed.dual_coefficients", &precomputed["weights"])?;
            return self.migrate_spectrum(&precomputed["spectrum"]);
        }
        let expansion = &form["expansion"];
        self.migrate_kernel(&expansion["sum"]["evaluator"]["kernel"]);
        self.migrate_sum("expansion", &expansion["sum"])?;
        if let scaler @ Value::Object(_) = &expansion["scaler"] {
            self.migrate_scaler(scaler)?;
        }
        if let typical @ Value::Object(_) = &expansion["way_back"]["typical"] {
            self.migrate_table("training_sample", typical)?;
        }
        if let ridge @ Value::Object(_) = &expansion["way_back"]["ridge"] {
            self.migrate_sum("inverse", ridge)?;
        }
        self.migrate_spectrum(&expansion["spectrum"])
    }

    fn migrate_classifier(&mut self, model: &Value) -> Result<()> {
        self.copy_value("classifier.method", &model["method"]);
        self.copy_value("classifier.classes", &model["classes"]);
        self.copy_value("classifier.step_count", &model["history"]["steps"]);
        self.document.diagnostics["classifier.warnings"] = model["warnings"].clone();
        self.move_tensor("classifier.shift", &model["centring"]["shift"])?;
        self.move_tensor("classifier.coefficients", &model["weights"])?;
        self.move_tensor("classifier.loss_curve", &model["history"]["losses"])?;
        self.move_tensor("classifier.zero_counts", &model["profile"]["zeros"])?;
        self.migrate_statistics("classifier", &model["profile"]["moments"])
    }

    fn migrate_monitor(&mut self, model: &Value) -> Result<()> {
        self.copy_value("monitor.false_alarm_rate", &model["limits"]["rate"]);
        self.copy_value("monitor.spe_limit", &model["limits"]["spe"]);
        self.copy_value("monitor.t2_limit", &model["limits"]["t2"]);
        self.copy_value("monitor.distance_limit", &model["fence"]);
        self.document.diagnostics["monitor.warnings"] = model["limits"]["warnings"].clone();
        self.migrate_statistics("monitor", &model["normal"]["moments"])?;
        self.migrate_reduction(&model["reduction"])
    }
}
