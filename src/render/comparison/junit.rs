//! The gate's result as JUnit XML: a case for the verdict, for each check and for each metric at each point.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::conclusion::{conclusion, metric_sentence};
use super::gate;
use crate::base::text::printable;
use crate::compare::gate::{GateVerdict, Judgement};
use crate::render::OutputFormat;

pub(crate) fn junit(judgement: &Judgement) -> String {
    let mut suite = TestSuite::new("gate");
    suite.add_property(("simulated", if judgement.simulated { "true" } else { "false" }));
    suite.add_test_case(test_case("gate", "verdict", judgement.verdict, &conclusion(judgement)));
    for check in &judgement.checks {
        let name = match &check.subject {
            Some(subject) => format!("{} {subject}", check.name),
            None => check.name.to_owned(),
        };
        suite.add_test_case(test_case("gate.checks", &name, check.verdict, &check.message));
    }
    for judged in &judgement.metrics {
        let class = format!("gate.{}", judged.point);
        let name = judged.metric.to_string();
        suite.add_test_case(test_case(&class, &name, judged.verdict, &metric_sentence(judged)));
    }
    suite.set_system_out(without_noncharacters(&gate::render(judgement, OutputFormat::Table)));
    let mut report = Report::new("bench-serving");
    report.add_test_suite(suite);
    report.to_string().expect("a report in memory always serialises")
}

fn test_case(class: &str, name: &str, verdict: GateVerdict, message: &str) -> TestCase {
    let message = without_noncharacters(&printable(message));
    let mut case = TestCase::new(without_noncharacters(&printable(name)), TestCaseStatus::success());
    case.set_classname(class);
    match verdict {
        GateVerdict::Pass => {
            case.set_system_out(message);
        }
        // An error and not a skip, since CI systems show a suite with skips as passed.
        GateVerdict::Undecided => case.status = non_success(NonSuccessKind::Error, "no_verdict", &message),
        GateVerdict::Fail => case.status = non_success(NonSuccessKind::Failure, "fail", &message),
    }
    case
}

fn non_success(kind: NonSuccessKind, type_name: &str, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(type_name).set_message(message).set_description(message);
    status
}

/// XML cannot hold U+FFFE or U+FFFF, even escaped.
fn without_noncharacters(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
