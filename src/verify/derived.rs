//! Checks an archive's derived files, by computing them again with the analysis version that sealed them.
//!
//! Metrics must always agree. Findings are advice, which each build gives by its own rules, so they are
//! compared only if this very build sealed the archive. A new rule therefore never fails an old archive.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::json_diff::{JsonDiff, WrittenBy};
use super::{ArchiveCheck, CheckStatus};
use crate::analysis::{self, ANALYSIS_VERSION, Curve, Summary};
use crate::archive::{Manifest, REPORT, SUMMARY_CSV, SUMMARY_JSON, StoredRun};
use crate::base::error::Result;
use crate::base::json;
use crate::base::text::counted;
use crate::render;

/// The JSON key and the CSV column that hold findings, and the name of the check that says they were skipped.
const FINDINGS: &str = "findings";

/// `today` is what this build's own analysis version makes of the records.
pub(super) fn check(stored: &StoredRun, manifest: &Manifest, today: &Curve) -> Result<Vec<ArchiveCheck>> {
    let version = manifest.analysis_version;
    let written_by = if manifest.is_of_this_build() { WrittenBy::ThisBuild } else { WrittenBy::AnotherBuild };
    if version == ANALYSIS_VERSION {
        return check_files(stored, today, written_by);
    }
    if (1..ANALYSIS_VERSION).contains(&version) {
        let as_sealed = Curve::from(stored.analysis_as(version)?);
        let mut checks = check_files(stored, &as_sealed, written_by)?;
        checks.extend(corrections(version, &as_sealed.joined, &today.joined));
        return Ok(checks);
    }
    // A version that this build lacks may rightly give other metrics.
    let mut checks = check_files(stored, today, written_by)?;
    for check in checks.iter_mut().filter(|check| check.status == CheckStatus::Failed) {
        check.status = CheckStatus::Undecided;
        check.message += &format!(
            ". It says that analysis version {version} made it, and this build has 1 to {ANALYSIS_VERSION}. \
             Only a build that has that version can tell"
        );
    }
    Ok(checks)
}

fn check_files(stored: &StoredRun, curve: &Curve, written_by: WrittenBy) -> Result<Vec<ArchiveCheck>> {
    let mut checks = Vec::new();
    for (name, recomputed) in render::derived_files(curve) {
        // A stored file that is far larger than its records explain must not fill the memory.
        let max_bytes = 4 * recomputed.len() as u64 + (1 << 20);
        let bytes = stored.container.read_at_most(name, max_bytes)?;
        checks.push(match name {
            SUMMARY_JSON => check_json(&bytes, &curve.joined, written_by),
            SUMMARY_CSV => check_csv(&bytes, &recomputed, written_by),
            _ => check_page(&bytes, &recomputed, written_by),
        });
    }
    match written_by {
        WrittenBy::ThisBuild => {}
        WrittenBy::AnotherBuild => {
            let message =
                "another build's rules raised them, so they were not compared. `report` shows today's";
            checks.push(ArchiveCheck::new(FINDINGS, CheckStatus::Skipped, message));
        }
    }
    Ok(checks)
}

fn check_json(stored: &[u8], recomputed: &Summary, written_by: WrittenBy) -> ArchiveCheck {
    check_values(SUMMARY_JSON, parse_json(stored), json!(recomputed), written_by)
}

fn check_csv(stored: &[u8], recomputed: &str, written_by: WrittenBy) -> ArchiveCheck {
    let recomputed = parse_csv(recomputed.as_bytes()).unwrap_or_default();
    check_values(SUMMARY_CSV, parse_csv(stored), recomputed, written_by)
}

fn check_page(stored: &[u8], recomputed: &str, written_by: WrittenBy) -> ArchiveCheck {
    if stored == recomputed.as_bytes() {
        return ArchiveCheck::new(REPORT, CheckStatus::Ok, "the records give the same page");
    }
    match written_by {
        WrittenBy::ThisBuild => {
            ArchiveCheck::new(REPORT, CheckStatus::Failed, "the records give another page")
        }
        WrittenBy::AnotherBuild => ArchiveCheck::new(
            REPORT,
            CheckStatus::Skipped,
            "another build drew it, so its numbers cannot be compared. `report --format html` draws it anew",
        ),
    }
}

/// `stored` is absent if the file could not be parsed.
fn check_values(
    name: &'static str,
    stored: Option<Value>,
    recomputed: Value,
    written_by: WrittenBy,
) -> ArchiveCheck {
    let Some(stored) = stored else {
        return ArchiveCheck::new(name, CheckStatus::Failed, "it cannot be parsed, or has a name twice");
    };
    let diff = match written_by {
        WrittenBy::ThisBuild => JsonDiff::of(&stored, &recomputed, written_by),
        WrittenBy::AnotherBuild => {
            JsonDiff::of(&without_findings(stored), &without_findings(recomputed), written_by)
        }
    };
    let check = if diff.differing == 0 {
        let mut message = format!("the records give all {}", counted(diff.agreeing, "value"));
        if diff.reworded > 0 {
            let sentences = counted(diff.reworded, "sentence");
            message += &format!(", and the digits of {sentences} that another build worded");
        }
        ArchiveCheck::new(name, CheckStatus::Ok, message)
    } else if diff.differing == diff.unknown_keys {
        let keys = counted(diff.unknown_keys, "key");
        let message = format!("this build does not know {keys} that another wrote: upgrade bench-serving");
        ArchiveCheck::new(name, CheckStatus::Undecided, message)
    } else {
        let message = format!("the records do not give {}", counted(diff.differing, "value"));
        ArchiveCheck::new(name, CheckStatus::Failed, message)
    };
    ArchiveCheck { differences: diff.mismatches, ..check }
}

/// Lists the metrics that today's analysis gives differently from the older `version`. Absent if there are none.
fn corrections(version: u32, as_sealed: &Summary, today: &Summary) -> Option<ArchiveCheck> {
    let [as_sealed, today] = [as_sealed, today].map(|summary| {
        let mut summary = summary.clone();
        // That these are given now corrects no metric.
        for point in &mut summary.points {
            point.finish_reasons.clear();
            point.mean_input_tokens = None;
            point.mean_output_tokens = None;
            point.output_tokens_per_s_per_gpu = None;
            point.cost = None;
        }
        without_findings(json!(summary))
    });
    let diff = JsonDiff::of(&as_sealed, &today, WrittenBy::ThisBuild);
    if diff.differing == 0 {
        return None;
    }
    let message = format!(
        "version {version} made it, and this has been corrected since: {}. `report` shows today's result",
        analysis::corrections_since(version).join("; ")
    );
    Some(ArchiveCheck {
        differences: diff.mismatches,
        ..ArchiveCheck::new("analysis", CheckStatus::Outdated, message)
    })
}

/// Takes a summary with its points, or the rows of a CSV file.
fn without_findings(mut value: Value) -> Value {
    let points = match &mut value {
        Value::Object(summary) => {
            summary.shift_remove(FINDINGS);
            summary.get_mut("points").and_then(Value::as_array_mut)
        }
        rows => rows.as_array_mut(),
    };
    for point in points.into_iter().flatten().filter_map(Value::as_object_mut) {
        point.shift_remove(FINDINGS);
    }
    value
}

/// Refuses duplicate keys, of which a parser takes the last while a person may read the first.
fn parse_json(bytes: &[u8]) -> Option<Value> {
    let value: Value = serde_json::from_slice(bytes).ok()?;
    let lost_values = json::weight(bytes) != json::weight(value.to_string().as_bytes());
    if lost_values { None } else { Some(value) }
}

/// Gives an array with an object for each row. Refuses duplicate columns.
fn parse_csv(bytes: &[u8]) -> Option<Value> {
    let mut reader = csv::Reader::from_reader(bytes);
    let header = reader.headers().ok()?.clone();
    let distinct_columns: HashSet<&str> = header.iter().collect();
    if distinct_columns.len() < header.len() {
        return None;
    }
    let mut rows: Vec<Value> = Vec::new();
    for row in reader.records() {
        let row = row.ok()?;
        rows.push(header.iter().zip(row.iter().map(parse_cell)).collect());
    }
    Some(Value::Array(rows))
}

/// A number becomes a number, so that it is compared with a tolerance.
fn parse_cell(text: &str) -> Value {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => json!(number),
        _ => json!(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::{Finding, Severity};
    use crate::render::OutputFormat;
    use crate::testing::{planned, sweep, ten_seconds};

    fn finding(code: &str) -> Finding {
        Finding {
            code: code.to_owned(),
            severity: Severity::Warning,
            message: format!("The rule {code} fired."),
            advice: String::new(),
            points: Vec::new(),
        }
    }

    /// A summary of one point, with these findings for the run and for the point.
    fn summary_with(codes: &[&str]) -> Summary {
        let mut summary = sweep(&planned("--nonce fixed"), vec![(ten_seconds(), None)]);
        summary.findings = codes.iter().map(|code| finding(code)).collect();
        summary.points[0].findings = summary.findings.clone();
        summary
    }

    fn with_changed_metric(mut summary: Summary) -> Summary {
        summary.points[0].output_tokens += 1;
        summary
    }

    /// The checks of summary.json and of summary.csv, in an archive that was sealed with `stored`.
    fn checks(stored: &Summary, recomputed: &Summary, written_by: WrittenBy) -> [ArchiveCheck; 2] {
        let stored_json = render::render_summary(stored, OutputFormat::Json);
        let stored_csv = render::render_summary(stored, OutputFormat::Csv);
        [
            check_json(stored_json.as_bytes(), recomputed, written_by),
            check_csv(
                stored_csv.as_bytes(),
                &render::render_summary(recomputed, OutputFormat::Csv),
                written_by,
            ),
        ]
    }

    fn statuses(stored: &Summary, recomputed: &Summary, written_by: WrittenBy) -> [CheckStatus; 2] {
        checks(stored, recomputed, written_by).map(|check| check.status)
    }

    fn mismatched_paths(check: &ArchiveCheck) -> Vec<&str> {
        check.differences.iter().map(|mismatch| mismatch.at.as_str()).collect()
    }

    /// Beside a recomputed `["a"]`: a different finding, a missing one and an extra one.
    const OTHER_FINDINGS: [&[&str]; 3] = [&["b"], &[], &["a", "b"]];

    #[test]
    fn another_builds_findings_may_differ_be_missing_or_be_extra() {
        for codes in OTHER_FINDINGS {
            let found = statuses(&summary_with(codes), &summary_with(&["a"]), WrittenBy::AnotherBuild);
            assert_eq!(found, [CheckStatus::Ok; 2], "{codes:?}");
        }
    }

    #[test]
    fn another_builds_files_need_no_key_or_column_for_findings() {
        let recomputed = summary_with(&["a"]);
        let mut stored = json!(recomputed);
        stored.as_object_mut().unwrap().shift_remove("findings").unwrap();
        stored["points"][0].as_object_mut().unwrap().shift_remove("findings").unwrap();
        let of_json = check_json(stored.to_string().as_bytes(), &recomputed, WrittenBy::AnotherBuild);
        assert_eq!(of_json.status, CheckStatus::Ok);

        let of_csv = check_csv(b"id,ok\nc1,10\n", "id,findings,ok\nc1,a,10\n", WrittenBy::AnotherBuild);
        assert_eq!(of_csv.status, CheckStatus::Ok);
    }

    #[test]
    fn a_changed_metric_fails_whichever_build_wrote_it() {
        let stored = with_changed_metric(summary_with(&["a"]));
        for written_by in [WrittenBy::ThisBuild, WrittenBy::AnotherBuild] {
            let found = statuses(&stored, &summary_with(&["a"]), written_by);
            assert_eq!(found, [CheckStatus::Failed; 2], "{written_by:?}");
        }
    }

    #[test]
    fn a_changed_metric_is_all_that_is_listed_among_another_builds_findings() {
        let stored = with_changed_metric(summary_with(&["b"]));
        let [of_json, of_csv] = checks(&stored, &summary_with(&["a"]), WrittenBy::AnotherBuild);
        assert_eq!(mismatched_paths(&of_json), ["points[out256-c1].output_tokens"]);
        assert_eq!(mismatched_paths(&of_csv), ["[out256-c1].output_tokens"]);
    }

    #[test]
    fn this_builds_findings_must_agree() {
        let recomputed = summary_with(&["a"]);
        assert_eq!(statuses(&recomputed, &recomputed, WrittenBy::ThisBuild), [CheckStatus::Ok; 2]);
        for codes in OTHER_FINDINGS {
            let others = summary_with(codes);
            let in_the_run = Summary { findings: others.findings, ..recomputed.clone() };
            let in_the_point = Summary { points: others.points, ..recomputed.clone() };
            // The CSV file has only the points' findings.
            let found = statuses(&in_the_run, &recomputed, WrittenBy::ThisBuild);
            assert_eq!(found, [CheckStatus::Failed, CheckStatus::Ok], "{codes:?}");
            let found = statuses(&in_the_point, &recomputed, WrittenBy::ThisBuild);
            assert_eq!(found, [CheckStatus::Failed; 2], "{codes:?}");
        }
    }

    #[test]
    fn a_metric_that_a_later_version_corrected_is_outdated() {
        let today = with_changed_metric(summary_with(&["b"]));
        let check = corrections(1, &summary_with(&["a"]), &today).unwrap();
        assert_eq!(check.status, CheckStatus::Outdated);
        assert_eq!(mismatched_paths(&check), ["points[out256-c1].output_tokens"]);
    }

    #[test]
    fn other_findings_in_a_later_version_are_no_correction() {
        for codes in OTHER_FINDINGS {
            assert!(corrections(1, &summary_with(&["a"]), &summary_with(codes)).is_none(), "{codes:?}");
        }
    }
}
