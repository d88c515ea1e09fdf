//! What `verify` shows.

use serde_json::json;

use super::{Check, Mismatch, Status, Verdict, Verification};
use crate::analysis::Finding;
use crate::archive::REPORT;
use crate::base::text::printable;
use crate::render::table::wrapped;
use crate::render::{Format, csv, markdown};

pub(crate) fn render(all: &[Verification], format: Format) -> String {
    match (format, all) {
        (Format::Table, _) => all.iter().map(text).collect::<Vec<_>>().join("\n"),
        (Format::Markdown, _) => all.iter().map(list).collect::<Vec<_>>().join("\n"),
        (Format::Json, [one]) => crate::render::json(one),
        (Format::Json, _) => crate::render::json(&json!({"archives": all})),
        (Format::Csv, _) => {
            let rows = all.iter().flat_map(|one| {
                one.checks.iter().map(|check| {
                    json!([
                        one.path,
                        one.sha256,
                        one.verdict,
                        check.name,
                        check.status,
                        check.message,
                        codes(one)
                    ])
                })
            });
            csv::table("path sha256 verdict check status message warnings", rows)
        }
    }
}

fn text(verification: &Verification) -> String {
    let mut text = format!("Archive  {}\n", printable(&verification.path));
    text.extend(verification.sha256.iter().map(|sha256| format!("SHA-256  {sha256}\n")));
    text.push('\n');
    let indent = " ".repeat(11);
    for check in &verification.checks {
        text += &wrapped(&format!("{:10} {}: {}", status(check), check.name, check.message), &indent);
        text.extend(check.differences.iter().map(|one| format!("{indent}{}\n", printable(&difference(one)))));
    }
    if let Some(warnings) = &verification.warnings {
        text += "\n";
        text += &wrapped(about_warnings(warnings), "");
        text.extend(warnings.iter().map(|warning| {
            wrapped(&format!("Warning ({}): {} {}", warning.code, warning.message, warning.advice), "  ")
        }));
    }
    text + "\n" + &wrapped(&conclusion(verification), "")
}

fn list(verification: &Verification) -> String {
    let plain = markdown::plain;
    let mut text = format!("**{}**\n\n{}", conclusion(verification), plain(&verification.path));
    text.extend(verification.sha256.iter().map(|sha256| format!(", SHA-256 `{sha256}`")));
    text += "\n\n";
    for check in &verification.checks {
        text += &format!("- {}, {}: {}\n", check.name, status(check), plain(&check.message));
        text.extend(check.differences.iter().map(|one| format!("  - at {}\n", plain(&difference(one)))));
    }
    if let Some(warnings) = &verification.warnings {
        text += &format!("\n{}\n", about_warnings(warnings));
        text.extend(warnings.iter().map(|warning| {
            format!(
                "- {}\n",
                plain(&format!("Warning ({}): {} {}", warning.code, warning.message, warning.advice))
            )
        }));
    }
    text
}

fn about_warnings(warnings: &[Finding]) -> &'static str {
    if warnings.is_empty() {
        "By today's rules its records raise no warning."
    } else {
        "By today's rules its records raise these warnings:"
    }
}

/// Separated by spaces, as in a run's CSV.
fn codes(verification: &Verification) -> Option<String> {
    let codes: Vec<&str> =
        verification.warnings.as_ref()?.iter().map(|warning| warning.code.as_str()).collect();
    Some(codes.join(" "))
}

fn status(check: &Check) -> &'static str {
    match check.status {
        Status::Ok => "ok",
        Status::Skipped => "skipped",
        Status::Outdated => "outdated",
        Status::Undecided => "UNDECIDED",
        Status::Failed => "FAILED",
    }
}

fn difference(Mismatch { at, stored, recomputed }: &Mismatch) -> String {
    format!("{at}: stored {stored}, recomputed {recomputed}")
}

fn conclusion(verification: &Verification) -> String {
    let skipped_page =
        verification.checks.iter().any(|check| check.name == REPORT && check.status == Status::Skipped);
    let sentence = match verification.verdict {
        Verdict::Verified => "Verified: its summary is what its records give.",
        Verdict::Outdated => {
            "Verified: its summary is what its records gave in its own version, which has since been corrected."
        }
        Verdict::Undecided => "No verdict: it could not be checked in full.",
        Verdict::Failed => "FAILED: the archive is damaged, or was changed after it was sealed.",
    };
    format!("{sentence}{}", if skipped_page { " The page inside it was not checked." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Severity;

    fn warning(code: &str) -> Finding {
        Finding {
            code: code.to_owned(),
            severity: Severity::Warning,
            message: "At out20-c4, 1 of 120 requests (0.8%) failed: 1 http_5xx.".to_owned(),
            advice: "The server's log should say why.".to_owned(),
            points: Vec::new(),
        }
    }

    /// An archive that was changed, and a folder that is whole.
    fn verifications() -> [Verification; 2] {
        let mismatch = Mismatch {
            at: "/points/0/output_tokens_per_s".to_owned(),
            stored: json!(1234.567890123456),
            recomputed: json!(123.4567890123456),
        };
        let message = "1 figure is not what the records give, by the analysis of the version that sealed it";
        let changed = Verification {
            path: "results/a folder with a long name/20260102T030405Z-nightly_run-abababababab.tar.gz".into(),
            sha256: Some("ab".repeat(32)),
            verdict: Verdict::Failed,
            checks: vec![
                Check::new("archive", Status::Ok, "its hash is the one in its name"),
                Check { differences: vec![mismatch], ..Check::new("summary.json", Status::Failed, message) },
                Check::new(REPORT, Status::Skipped, "another build drew it"),
            ],
            warnings: Some(vec![warning("failures")]),
        };
        let whole = Verification {
            path: "unpacked".into(),
            sha256: None,
            verdict: Verdict::Verified,
            checks: vec![Check::new("files", Status::Ok, "all 8 match the manifest")],
            warnings: Some(Vec::new()),
        };
        [changed, whole]
    }

    #[test]
    fn terminal() {
        insta::assert_snapshot!(render(&verifications(), Format::Table));
    }

    #[test]
    fn markdown() {
        insta::assert_snapshot!(render(&verifications(), Format::Markdown));
    }

    #[test]
    fn every_warning_is_shown_in_full() {
        let [mut verification, _] = verifications();
        verification.warnings = Some((0..9).map(|index| warning(&format!("code{index}"))).collect());
        let text = render(&[verification], Format::Table);
        assert_eq!(text.matches("Warning (code").count(), 9);
    }
}
