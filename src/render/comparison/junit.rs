//! The gate's result as JUnit XML: a case for the verdict, for each check and for each figure.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::gate;
use crate::base::text::printable;
use crate::compare::gate::{Check, Judgement, Verdict};
use crate::render::Format;

pub(crate) fn junit(judgement: &Judgement) -> String {
    let name = |check: &Check| match &check.subject {
        Some(subject) => format!("{} {subject}", check.name),
        None => check.name.to_owned(),
    };
    let mut suite = TestSuite::new("gate");
    suite.add_property(("simulated", if judgement.simulated { "true" } else { "false" }));
    suite.add_test_case(case("gate", "verdict", judgement.verdict, &gate::conclusion(judgement)));
    suite.add_test_cases(
        judgement.checks.iter().map(|check| case("gate.checks", &name(check), check.verdict, &check.message)),
    );
    suite.add_test_cases(judgement.figures.iter().map(|one| {
        case(&format!("gate.{}", one.point), one.figure.name(), one.verdict, &gate::sentence(one))
    }));
    suite.set_system_out(for_xml(&gate::render(judgement, Format::Table)));
    let mut report = Report::new("bench-serving");
    report.add_test_suite(suite);
    report.to_string().expect("a report in memory always serialises")
}

/// No verdict is an error and not a skip, since CI systems show a suite with skips as passed.
fn case(class: &str, name: &str, verdict: Verdict, message: &str) -> TestCase {
    let message = for_xml(&printable(message));
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Undecided => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status.set_type(if verdict == Verdict::Fail { "fail" } else { "no_verdict" });
    status.set_message(&message).set_description(&message);
    let mut case = TestCase::new(for_xml(&printable(name)), status);
    case.set_classname(class);
    if verdict == Verdict::Pass {
        case.set_system_out(message);
    }
    case
}

/// XML cannot hold these two in any form.
fn for_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
