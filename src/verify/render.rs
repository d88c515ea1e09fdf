//! What `verify` shows.

use serde_json::json;

use super::{ArchiveCheck, ArchiveVerdict, CheckStatus, Mismatch, Verification};
use crate::analysis::Finding;
use crate::archive::REPORT;
use crate::render::document::{Block, ChecklistItem, Document, Inline, Medium};
use crate::render::{self, Render, csv, phrases};

impl Render for [Verification] {
    fn document(&self) -> Document {
        self.iter().flat_map(document).collect()
    }

    fn json(&self) -> String {
        match self {
            [only] => render::json(only),
            all => render::json(&json!({"archives": all})),
        }
    }

    /// One row a check.
    fn csv(&self) -> String {
        let mut rows = Vec::new();
        for Verification { path, sha256, verdict, checks, warnings } in self {
            let warnings = warnings.as_deref().map(csv::codes);
            for check in checks {
                rows.push(json!([path, sha256, verdict, check.name, check.status, check.message, warnings]));
            }
        }
        csv::table("path sha256 verdict check status message warnings", rows)
    }
}

/// A post is read from its top and a terminal from its bottom, so that is where each has the conclusion.
fn document(verification: &Verification) -> Document {
    let conclusion = conclusion(verification);
    let mut document = vec![Block::only(Medium::Markdown, Block::Strong(conclusion.clone()))];
    document.extend(archive(&verification.path, verification.sha256.as_deref()));
    document.push(Block::Checklist(verification.checks.iter().map(checklist_item).collect()));
    document.extend(verification.warnings.as_deref().map(warnings));
    document.push(Block::only(Medium::Terminal, Block::Strong(conclusion)));
    document
}

fn archive(path: &str, sha256: Option<&str>) -> [Block; 2] {
    let mut sentence = vec![Inline::Plain(path.to_owned())];
    if let Some(sha256) = sha256 {
        sentence.push(Inline::Plain(", SHA-256 ".to_owned()));
        sentence.push(Inline::Code(sha256.to_owned()));
    }
    [
        Block::only(Medium::Terminal, Block::Preformatted(phrases::archive_lines(path, sha256))),
        Block::only(Medium::Markdown, Block::RichText(sentence)),
    ]
}

fn checklist_item(check: &ArchiveCheck) -> ChecklistItem {
    let status = match check.status {
        CheckStatus::Ok => "ok",
        CheckStatus::Skipped => "skipped",
        CheckStatus::Outdated => "outdated",
        CheckStatus::Undecided => "UNDECIDED",
        CheckStatus::Failed => "FAILED",
    };
    let mismatch = |Mismatch { at, stored, recomputed }: &Mismatch| {
        format!("{at}: stored {stored}, recomputed {recomputed}")
    };
    ChecklistItem {
        name: check.name,
        status,
        message: check.message.clone(),
        mismatches: check.differences.iter().map(mismatch).collect(),
    }
}

fn warnings(warnings: &[Finding]) -> Block {
    let introduction = if warnings.is_empty() {
        "By today's rules its records raise no warning."
    } else {
        "By today's rules its records raise these warnings:"
    };
    Block::Group(vec![Block::Text(introduction.to_owned()), Block::Findings(warnings.to_vec())])
}

fn conclusion(verification: &Verification) -> String {
    let skipped_page =
        verification.checks.iter().any(|check| check.name == REPORT && check.status == CheckStatus::Skipped);
    let sentence = match verification.verdict {
        ArchiveVerdict::Verified => "Verified: its summary is what its records give.",
        ArchiveVerdict::Outdated => {
            "Verified: its summary is what its records gave in its own version, which has since been corrected."
        }
        ArchiveVerdict::Undecided => "No verdict: it could not be checked in full.",
        ArchiveVerdict::Failed => "FAILED: the archive is damaged, or was changed after it was sealed.",
    };
    format!("{sentence}{}", if skipped_page { " The page inside it was not checked." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Severity;
    use crate::render::OutputFormat;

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
            verdict: ArchiveVerdict::Failed,
            checks: vec![
                ArchiveCheck::new("archive", CheckStatus::Ok, "its hash is the one in its name"),
                ArchiveCheck {
                    differences: vec![mismatch],
                    ..ArchiveCheck::new("summary.json", CheckStatus::Failed, message)
                },
                ArchiveCheck::new(REPORT, CheckStatus::Skipped, "another build drew it"),
            ],
            warnings: Some(vec![warning("failures")]),
        };
        let whole = Verification {
            path: "unpacked".into(),
            sha256: None,
            verdict: ArchiveVerdict::Verified,
            checks: vec![ArchiveCheck::new("files", CheckStatus::Ok, "all 8 match the manifest")],
            warnings: Some(Vec::new()),
        };
        [changed, whole]
    }

    #[test]
    fn terminal() {
        insta::assert_snapshot!(render::render(verifications().as_slice(), OutputFormat::Table));
    }

    #[test]
    fn markdown() {
        insta::assert_snapshot!(render::render(verifications().as_slice(), OutputFormat::Markdown));
    }

    #[test]
    fn every_warning_is_shown_in_full() {
        let [mut verification, _] = verifications();
        verification.warnings = Some((0..9).map(|index| warning(&format!("code{index}"))).collect());
        let text = render::render([verification].as_slice(), OutputFormat::Table);
        assert_eq!(text.matches("Warning (code").count(), 9);
    }
}
