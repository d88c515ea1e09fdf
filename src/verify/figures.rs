//! Recomputes the derived files from the records, with the arithmetic of the version that sealed them.

use std::collections::HashSet;
use std::io::Read;

use serde_json::{Value, json};

use super::{Check, Mismatch, Status};
use crate::analysis::{self, ANALYSIS_VERSION, Curve, Summary};
use crate::archive::{Manifest, REPORT, SUMMARY_CSV, SUMMARY_JSON, StoredRun};
use crate::base::error::Result;
use crate::base::text::{counted, shortened};
use crate::render;

const MAX_LISTED: usize = 20;
/// Far below any printed digit, and above what two platforms' arithmetic can differ by.
const RELATIVE_TOLERANCE: f64 = 1e-9;
const SHOWN_BYTES: usize = 200;

/// The key and the column that hold findings. They are advice, which each build gives by its own rules.
const FINDINGS: &str = "findings";

/// `today` is what this build's own arithmetic makes of the records.
pub(super) fn check(stored: &StoredRun, manifest: &Manifest, today: &Curve) -> Result<Vec<Check>> {
    let version = manifest.analysis_version;
    let is_known = (1..=ANALYSIS_VERSION).contains(&version);
    let is_older = is_known && version < ANALYSIS_VERSION;
    let older = if is_older { Some(Curve::from(stored.analysis_as(version)?)) } else { None };
    let curve = older.as_ref().unwrap_or(today);
    let same_build = manifest.is_of_this_build();

    let mut checks = Vec::new();
    for (name, ours) in render::derived_files(curve) {
        // No more is held than the records explain.
        let most = 4 * ours.len() as u64 + (1 << 20);
        let theirs = stored.container.with_file(name, 0, |file| {
            let mut bytes = Vec::new();
            file.take(most).read_to_end(&mut bytes).map(|_| bytes)
        })?;
        let mut check = match name {
            SUMMARY_JSON => compare(name, without_twins(&theirs), json!(curve.joined), same_build),
            SUMMARY_CSV => {
                compare(name, cells(&theirs), cells(ours.as_bytes()).unwrap_or_default(), same_build)
            }
            _ => page(theirs == ours.as_bytes(), same_build),
        };
        if check.status == Status::Failed && !is_known {
            check.status = Status::Undecided;
            check.message += &format!(
                ". It says that analysis version {version} made it, and this build has 1 to {ANALYSIS_VERSION}. Only a build that has that version can tell"
            );
        }
        checks.push(check);
    }
    if !same_build {
        let message = "another build's rules raised them, so they were not compared. `report` shows today's";
        checks.push(Check::new(FINDINGS, Status::Skipped, message));
    }
    if is_older {
        checks.extend(corrections(version, &curve.joined, &today.joined));
    }
    Ok(checks)
}

/// Of a summary and its points, or of the rows of a CSV file.
fn remove_findings(value: &mut Value) {
    if let Some(summary) = value.as_object_mut() {
        summary.shift_remove(FINDINGS);
    }
    let points = if value.is_array() { Some(value) } else { value.get_mut("points") };
    for point in points.and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(point) = point.as_object_mut() {
            point.shift_remove(FINDINGS);
        }
    }
}

fn compare(name: &'static str, stored: Option<Value>, mut recomputed: Value, same_build: bool) -> Check {
    let Some(mut stored) = stored else {
        return Check::new(name, Status::Failed, "it cannot be parsed, or has a name twice");
    };
    if !same_build {
        remove_findings(&mut stored);
        remove_findings(&mut recomputed);
    }
    let mut comparison = Comparison { same_build, ..Comparison::default() };
    comparison.walk("", &stored, &recomputed);
    let Comparison { agreeing, differing, unknown, reworded, listed, .. } = comparison;
    let (status, message) = match (differing, reworded) {
        (0, 0) => (Status::Ok, format!("the records give all {}", counted(agreeing, "value"))),
        (0, _) => {
            let sentences = counted(reworded, "sentence");
            (
                Status::Ok,
                format!(
                    "the records give all {}, and the figures of {sentences} that another build worded",
                    counted(agreeing, "value")
                ),
            )
        }
        _ if differing == unknown => (
            Status::Undecided,
            format!(
                "this build does not know {} that another wrote: upgrade bench-serving",
                counted(unknown, "key")
            ),
        ),
        _ => (Status::Failed, format!("the records do not give {}", counted(differing, "value"))),
    };
    Check { differences: listed, ..Check::new(name, status, message) }
}

/// Of two equal keys, a parser takes the last and a reader may see the first.
fn without_twins(json: &[u8]) -> Option<Value> {
    let value: Value = serde_json::from_slice(json).ok()?;
    (crate::base::json::weight(json) == crate::base::json::weight(value.to_string().as_bytes()))
        .then_some(value)
}

fn page(is_the_same: bool, same_build: bool) -> Check {
    match (is_the_same, same_build) {
        (true, _) => Check::new(REPORT, Status::Ok, "the records give the same page"),
        (false, true) => Check::new(REPORT, Status::Failed, "the records give another page"),
        (false, false) => {
            let message = "another build drew it, so its figures cannot be compared. `report --format html` draws it anew";
            Check::new(REPORT, Status::Skipped, message)
        }
    }
}

fn corrections(version: u32, then: &Summary, now: &Summary) -> Option<Check> {
    let mut comparison = Comparison { same_build: true, ..Comparison::default() };
    let (mut then, mut now) = (json!(then), json!(now));
    remove_findings(&mut then);
    remove_findings(&mut now);
    comparison.walk("", &then, &now);
    let message = format!(
        "version {version} made it, and this has been corrected since: {}. `report` shows today's result",
        analysis::corrections_since(version).join("; ")
    );
    (comparison.differing > 0).then(|| Check {
        differences: comparison.listed,
        ..Check::new("analysis", Status::Outdated, message)
    })
}

/// A CSV file as an array of objects, with its numbers as numbers.
fn cells(csv: &[u8]) -> Option<Value> {
    let mut reader = csv::Reader::from_reader(csv);
    let header = reader
        .headers()
        .ok()
        .filter(|header| header.iter().collect::<HashSet<_>>().len() == header.len())?
        .clone();
    let cell = |text: &str| {
        text.parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
            .map_or_else(|| json!(text), |number| json!(number))
    };
    let row = |row: csv::Result<csv::StringRecord>| {
        Some(header.iter().zip(&row.ok()?).map(|(name, text)| (name, cell(text))).collect::<Value>())
    };
    reader.records().map(row).collect()
}

#[derive(Default)]
struct Comparison {
    /// Another build may know more keys, and word its sentences otherwise.
    same_build: bool,
    agreeing: u64,
    differing: u64,
    /// Those of the differing ones that are keys which this build does not have.
    unknown: u64,
    reworded: u64,
    listed: Vec<Mismatch>,
}

impl Comparison {
    fn walk(&mut self, at: &str, stored: &Value, recomputed: &Value) {
        let is_prose = [".message", "partial_reason", "soak.reason"].iter().any(|end| at.ends_with(end));
        match (stored, recomputed) {
            (Value::Object(theirs), Value::Object(ours)) => {
                for key in ours.keys().chain(theirs.keys().filter(|key| !ours.contains_key(*key))) {
                    let at = if at.is_empty() {
                        key.clone()
                    } else {
                        format!("{at}.{}", shortened(key, SHOWN_BYTES))
                    };
                    match (theirs.get(key), ours.get(key)) {
                        (Some(stored), Some(recomputed)) => self.walk(&at, stored, recomputed),
                        // A key that was added later hides nothing while it is empty.
                        (None, Some(recomputed)) if is_empty(recomputed) => {}
                        (stored, recomputed) => {
                            self.unknown += u64::from(recomputed.is_none() && !self.same_build);
                            self.differ(
                                &at,
                                stored.unwrap_or(&Value::Null),
                                recomputed.unwrap_or(&Value::Null),
                            );
                        }
                    }
                }
            }
            (Value::Array(theirs), Value::Array(ours)) if theirs.len() == ours.len() => {
                for (index, (stored, recomputed)) in theirs.iter().zip(ours).enumerate() {
                    let name = recomputed["id"].as_str().map_or_else(|| index.to_string(), str::to_owned);
                    self.walk(&format!("{at}[{name}]"), stored, recomputed);
                }
            }
            _ if stored == recomputed || are_close(stored, recomputed) => self.agreeing += 1,
            (Value::String(theirs), Value::String(ours))
                if is_prose && !self.same_build && digits(theirs).eq(digits(ours)) =>
            {
                self.reworded += 1;
            }
            _ => self.differ(at, stored, recomputed),
        }
    }

    fn differ(&mut self, at: &str, stored: &Value, recomputed: &Value) {
        self.differing += 1;
        if self.listed.len() < MAX_LISTED {
            let at = if at.is_empty() { "the whole".to_owned() } else { shortened(at, SHOWN_BYTES) };
            self.listed.push(Mismatch { at, stored: brief(stored), recomputed: brief(recomputed) });
        }
    }
}

fn is_empty(value: &Value) -> bool {
    [Value::Null, json!(""), json!([]), json!({})].contains(value)
}

fn digits(sentence: &str) -> impl Iterator<Item = &str> {
    sentence.split(|letter: char| !letter.is_ascii_digit()).filter(|run| !run.is_empty())
}

fn are_close(a: &Value, b: &Value) -> bool {
    a.as_f64()
        .zip(b.as_f64())
        .is_some_and(|(a, b)| (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs()))
}

/// A list of findings or of points is told by its codes or ids.
fn brief(value: &Value) -> Value {
    let names = |items: &Vec<Value>| {
        items.iter().map(|item| item.get("code").or(item.get("id"))?.as_str().map(Value::from)).collect()
    };
    let value: Value = value.as_array().and_then(names).unwrap_or_else(|| value.clone());
    match value.to_string() {
        long if long.len() > SHOWN_BYTES => shortened(&long, SHOWN_BYTES).into(),
        _ => value,
    }
}
