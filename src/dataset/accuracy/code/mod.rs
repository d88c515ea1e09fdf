//! Programming tasks, as in HumanEval and MBPP: how to ask one, and the program that tests a reply.

mod blocks;
#[cfg(test)]
mod tests;

use serde_json::json;

use crate::sandbox::Program;

/// Chooses among the reply's blocks. That takes Python's parser, so it happens in the sandbox.
const LOADER: &str = include_str!("loader.py");
const HOW_TO_ANSWER: &str =
    "Use only the standard library, and reply with the whole function in one code block.";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CodeTask {
    HumanEval { prompt: String, test: String, entry_point: String },
    Mbpp { text: String, setup: String, tests: Vec<String> },
}

impl CodeTask {
    /// `prompt` ends in the function to complete, and `test` defines `check(candidate)`.
    pub(crate) fn human_eval(prompt: String, test: String, entry_point: String) -> Self {
        Self::HumanEval { prompt, test, entry_point }
    }

    /// `setup` runs after the reply, whose classes it may use, and before the tests.
    pub(crate) fn mbpp(text: String, setup: String, tests: Vec<String>) -> Self {
        Self::Mbpp { text, setup, tests }
    }

    /// The whole message, with the instruction on how to answer.
    pub(crate) fn question(&self) -> String {
        match self {
            Self::HumanEval { prompt, .. } => {
                format!("Complete this Python function.\n\n{}\n\n{HOW_TO_ANSWER}", fenced(prompt))
            }
            // Only the tests give the function's name.
            Self::Mbpp { text, setup, tests } => {
                let tests = fenced(&mbpp_tests(setup, tests));
                format!(
                    "{}\n\nYour Python code must pass these tests:\n\n{tests}\n\n{HOW_TO_ANSWER}",
                    text.trim()
                )
            }
        }
    }

    /// The reply that a few-shot example shows, from HumanEval's `canonical_solution` or MBPP's `code`.
    pub(crate) fn example_reply(&self, reference_solution: &str) -> String {
        match self {
            Self::HumanEval { prompt, .. } => fenced(&format!("{}\n{reference_solution}", prompt.trim_end())),
            Self::Mbpp { .. } => fenced(reference_solution),
        }
    }

    /// `None` if the reply holds no code.
    pub(crate) fn program(&self, reply: &str) -> Option<Program> {
        let blocks = blocks::find(reply);
        if blocks.is_empty() {
            return None;
        }
        // JSON's strings and lists of strings are also Python's.
        let blocks = json!(blocks);
        let tests = match self {
            Self::HumanEval { prompt, test, entry_point } => {
                format!(
                    "test_human_eval({blocks}, {}, {}, {})",
                    json!(prompt),
                    json!(test),
                    json!(entry_point)
                )
            }
            Self::Mbpp { setup, tests, .. } => {
                format!("test_mbpp({blocks}, {})", json!(mbpp_tests(setup, tests)))
            }
        };
        Some(Program { code: LOADER.to_owned(), tests })
    }
}

fn mbpp_tests(setup: &str, tests: &[String]) -> String {
    format!("{}\n{}", setup.trim(), tests.join("\n"))
}

fn fenced(code: &str) -> String {
    let code = code.replace("\r\n", "\n");
    format!("```python\n{}\n```", code.trim_start_matches('\n').trim_end())
}
