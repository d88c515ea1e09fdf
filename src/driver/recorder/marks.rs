//! Grades a reply into its record: at once by its answer, or later by running its code.

use crate::base::text::shortened;
use crate::client::Secrets;
use crate::dataset::accuracy::{AnswerKey, Grade, without_reasoning};
use crate::model::plan::SaveText;
use crate::model::record::{Answer, Record, Text};
use crate::sandbox::{Program, TestOutcome};

const MAX_GIVEN_BYTES: usize = 100;
const MAX_EXPECTED_BYTES: usize = 2000;
/// What a coding task's record has as its expected answer, and as the given one if that is right.
const PASSED: &str = "passed";

/// A record that lacks only its sample of text, and perhaps the outcome of its code.
pub(crate) struct HeldRecord {
    pub(super) record: Record,
    pub(super) text: Text,
    code: CodeState,
}

enum CodeState {
    NothingToRun,
    Waiting(Program),
    Run(TestOutcome),
}

impl HeldRecord {
    /// The code that has yet to be run.
    pub fn program(&self) -> Option<&Program> {
        match &self.code {
            CodeState::Waiting(program) => Some(program),
            CodeState::NothingToRun | CodeState::Run(_) => None,
        }
    }

    pub fn set_outcome(&mut self, outcome: TestOutcome) {
        self.code = CodeState::Run(outcome);
    }
}

pub(super) struct ReplyGrader {
    pub save_text: SaveText,
    pub secrets: Secrets,
}

impl ReplyGrader {
    /// `key` is absent for a reply that gets no mark. The reply is graded as it came, and only then redacted.
    pub fn grade(&self, mut record: Record, text: Text, key: Option<&AnswerKey>) -> HeldRecord {
        let mut code = CodeState::NothingToRun;
        match key {
            None => {}
            Some(AnswerKey::Answer(expected)) => {
                self.mark(&mut record, &expected.to_string(), expected.grade(&text.answer));
            }
            Some(AnswerKey::Tests(task)) => match task.program(without_reasoning(&text.answer)) {
                Some(program) => code = CodeState::Waiting(program),
                None => self.mark(&mut record, PASSED, Grade { given: None, is_right: false }),
            },
        }
        HeldRecord { record, text, code }
    }

    /// Code that was never run leaves its record without a mark.
    pub fn mark_code(&self, held: &mut HeldRecord) {
        let grade = match &held.code {
            CodeState::NothingToRun | CodeState::Waiting(_) => return,
            CodeState::Run(TestOutcome::Passed) => Grade { given: Some(PASSED.to_owned()), is_right: true },
            CodeState::Run(TestOutcome::Failed(why)) => Grade { given: Some(why.clone()), is_right: false },
        };
        self.mark(&mut held.record, PASSED, grade);
    }

    fn mark(&self, record: &mut Record, expected: &str, grade: Grade) {
        record.score = Some(if grade.is_right { 1.0 } else { 0.0 });
        record.unreadable = grade.given.is_none();
        if self.save_text != SaveText::None {
            record.answer = Some(Answer {
                expected: shortened(&self.secrets.redact_name(expected), MAX_EXPECTED_BYTES),
                given: grade.given.map(|given| shortened(&self.secrets.redact(&given), MAX_GIVEN_BYTES)),
            });
        }
    }
}
