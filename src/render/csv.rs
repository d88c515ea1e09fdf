//! Writes the CSV of every command. No cell can run as a formula or hold a control character.

use serde_json::Value;

use crate::analysis::Finding;
use crate::base::text::{never_a_formula, printable};

/// `header` has the columns' names between spaces, and each of `values` is an array with a row's cells.
pub(crate) fn table(header: &str, values: impl IntoIterator<Item = Value>) -> String {
    let mut all = vec![header.split(' ').map(str::to_owned).collect()];
    for row in values {
        all.push(row.as_array().into_iter().flatten().map(cell).collect());
    }
    rows(all)
}

pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => never_a_formula(&printable(text)),
        other => other.to_string(),
    }
}

/// Each row is a header, or was made by [`cell`].
pub(crate) fn rows(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).expect("rows of one length always fit in memory");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("memory needs no flush")).into_owned()
}

/// The findings' codes between spaces, for one cell.
pub(crate) fn codes(findings: &[Finding]) -> String {
    findings.iter().map(|finding| finding.code.as_str()).collect::<Vec<_>>().join(" ")
}
