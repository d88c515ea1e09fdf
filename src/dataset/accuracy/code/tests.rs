use super::*;

const PROMPT: &str = "import math


def square(x):
    return x * x


def length(xs):
    \"\"\"The length of a vector.\"\"\"
";
const TEST: &str = "def check(candidate):
    assert square(candidate([3, 4])) == 25
    assert candidate([]) == 0
";
const BODY: &str =
    "    total = 0\n    for x in xs:\n        total += square(x)\n    return math.sqrt(total)\n";
const RIGHT: &str = "def length(xs):\n    return math.sqrt(sum(map(square, xs)))\n";
const WRONG: &str = "def length(xs):\n    return sum(xs)\n";

fn human_eval() -> CodeTask {
    CodeTask::human_eval(PROMPT.to_owned(), TEST.to_owned(), "length".to_owned())
}

fn mbpp() -> CodeTask {
    let tests = vec!["assert depth(root) == 2".to_owned(), "assert depth(None) == 0".to_owned()];
    CodeTask::mbpp("Find a chain's depth.".to_owned(), "root = Node(Node(None))\r\n".to_owned(), tests)
}

#[test]
fn a_question_shows_the_prompt_or_the_tests() {
    let question = human_eval().question();
    assert!(question.contains(PROMPT) && !question.contains("check"), "{question}");
    let question = mbpp().question();
    assert!(question.starts_with("Find a chain's depth."), "{question}");
    assert!(question.contains("root = Node(Node(None))\nassert depth(root) == 2\n"), "{question}");
}

#[test]
fn a_reply_without_code_has_no_program() {
    for reply in
        ["", "I can't help with that.", "Sure, here (it) is:\n```python\n```", "```sh\nls\n```", "42"]
    {
        assert_eq!(human_eval().program(reply), None, "{reply}");
    }
}

#[cfg(target_os = "linux")]
mod in_the_sandbox {
    use std::sync::LazyLock;

    use super::*;
    use crate::sandbox::{Sandbox, TestOutcome};

    static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new().unwrap());

    fn outcome(task: &CodeTask, reply: &str) -> TestOutcome {
        SANDBOX.run(&task.program(reply).expect(reply)).unwrap()
    }

    fn assert_all_pass(task: &CodeTask, replies: &[String]) {
        for reply in replies {
            assert_eq!(outcome(task, reply), TestOutcome::Passed, "{reply}");
        }
    }

    #[test]
    fn a_function_is_found_however_it_is_framed() {
        let replies = [
            human_eval().example_reply(BODY),
            RIGHT.to_owned(),
            format!("Here's one way:\n\n{RIGHT}\nIt's short:\n  - it uses (some) maths"),
            format!("Like so: ```Python\n{RIGHT}```").replace('\n', "\r\n"),
            format!("```python\n{RIGHT}"),
            format!("~~~\n{RIGHT}~~~"),
            format!("```python\n{}```\nDone.", RIGHT.trim_end()),
            format!("{}<|im_end|>\n<|im_start|>user\n{WRONG}", RIGHT.trim_end()),
            format!("1. Write:\n   ```py\n   {}```", RIGHT.replace('\n', "\n   ")),
            fenced(&RIGHT.replace(":\n", ":\n    '''\n    ```\n    </s> text\n    ```\n    '''\n")),
            fenced(&format!(
                "from __future__ import annotations\n{}",
                RIGHT.replace("(xs):", "(xs: Vector):")
            )),
        ];
        assert_all_pass(&human_eval(), &replies);
    }

    #[test]
    fn a_body_is_found_however_it_is_indented() {
        let replies = [
            BODY.to_owned(),
            BODY.trim().to_owned(),
            BODY.replace("    ", "\t").trim().to_owned(),
            BODY.replace("\n    ", "\n").trim().to_owned(),
            format!("# Add them up.\n{BODY}"),
            fenced(BODY),
            format!("{BODY}```\nThat is all."),
            format!("{BODY}\nprint(length(input()))"),
            "    return root(xs)\n\ndef root(xs):\n    return math.hypot(*xs)".to_owned(),
        ];
        assert_all_pass(&human_eval(), &replies);
    }

    #[test]
    fn an_import_inside_the_prompts_function_stays_available() {
        let prompt = PROMPT.replace("import math", "") + "    import math\n";
        let task = CodeTask::human_eval(prompt, TEST.to_owned(), "length".to_owned());
        assert_all_pass(&task, &[BODY.to_owned(), RIGHT.to_owned()]);
    }

    #[test]
    fn the_solution_is_chosen_among_several_blocks() {
        let right = fenced(RIGHT);
        let uses_helper = fenced("def length(xs):\n    return check(xs)");
        let helper = fenced("def check(xs):\n    return hypot(*xs)");
        let replies = [
            format!("{}\nThat is wrong. Corrected:\n{right}", fenced(&format!("import numpy\n{WRONG}"))),
            format!("```bash\npip install x\n```\n{right}\nOutput:\n```\n5.0 (five)\n```"),
            format!("{right}\n{}", fenced("from vectors import length\nsum = 7\nprint(length(v))\nexit()")),
            format!("{right}\n{}\n{}", fenced("def length(xs): ..."), fenced("return 1")),
            format!("{}\n{uses_helper}\n{helper}", fenced("from math import hypot")),
        ];
        assert_all_pass(&human_eval(), &replies);
    }

    #[test]
    fn a_demo_does_not_decide_the_mark() {
        let demos = [
            "if __name__ == '__main__':\n    raise SystemExit",
            "assert length([1]) == 2",
            "while True:\n    print(length(input()))",
            "import unittest\nunittest.main()",
            "v = undefined",
            ">>> length([3, 4])\n5.0",
        ];
        assert_all_pass(&human_eval(), &demos.map(|demo| fenced(&format!("{RIGHT}\n{demo}"))));
    }

    #[test]
    fn an_examples_variables_do_not_replace_the_solutions() {
        let code =
            "Z = 0\ndef h(xs):\n    return math.hypot(*xs)\ndef length(xs):\n    return h(list(xs)) + Z\n";
        for usage in ["h = [5]; print(length(h))", "Z = 5; print(length([1]))", "list = [1]\nlength(list)"] {
            let apart = format!("{}\nUsage:\n{}", fenced(code), fenced(usage));
            assert_all_pass(&human_eval(), &[apart, fenced(&format!("{code}{usage}"))]);
        }
    }

    #[test]
    fn a_constant_may_follow_the_function() {
        let code = "def length(xs):\n    return math.hypot(*xs) * max\n";
        let replies = [
            format!("{code}max = 1"),
            format!("{code}max = 1\nprint(length([1]))"),
            format!("max = None\n{code}max = int('1')\nprint(length([1]))"),
        ];
        assert_all_pass(&human_eval(), &replies);
    }

    #[test]
    fn only_a_version_that_needs_a_missing_package_gives_way() {
        let replies = [
            format!("import numpy as np\n{WRONG}"),
            "def length(xs):\n    from numpy.linalg import norm\n    return norm(xs)".to_owned(),
        ];
        assert_all_pass(
            &human_eval(),
            &replies.map(|other| format!("{}\nOr:\n{}", fenced(RIGHT), fenced(&other))),
        );
        let replies = [
            format!("try:\n    import numpy\nexcept ImportError:\n    pass\n{RIGHT}"),
            format!("{RIGHT}import pytest"),
        ];
        assert_all_pass(
            &human_eval(),
            &replies.map(|last| format!("{}\nOr:\n{}", fenced(WRONG), fenced(&last))),
        );
    }

    #[test]
    fn a_wrong_reply_fails_with_its_reason() {
        let exited = "exited before the tests ended";
        for (reply, reason) in [
            (WRONG.to_owned(), "AssertionError"),
            (format!("{}\nBetter:\n{}", fenced(RIGHT), fenced(WRONG)), "AssertionError"),
            (format!("def square(x):\n    return 25\n{WRONG}"), "AssertionError"),
            ("    pass".to_owned(), "TypeError"),
            (fenced("import math\ndef length(xs):\n    return (1"), "SyntaxError"),
            (
                format!("{}\nCorrected:\n{}", fenced(RIGHT), fenced("def length(xs):\n    return (1")),
                "SyntaxError",
            ),
            (format!("import numpy\n{RIGHT}"), "ModuleNotFoundError: numpy"),
            (format!("{RIGHT}\nimport sys\nsys.exit(0)"), exited),
            ("    import os\n    os._exit(0)".to_owned(), exited),
            ("exit(0)".to_owned(), exited),
        ] {
            assert_eq!(outcome(&human_eval(), &reply), TestOutcome::Failed(reason.to_owned()), "{reply}");
        }
    }

    #[test]
    fn the_setup_of_mbpp_may_use_the_classes_of_the_reply() {
        let class = "from dataclasses import dataclass\r\n@dataclass\r\nclass Node:\r\n\tnext: 'Node'\r\n";
        let code = format!("{class}def depth(node):\r\n\treturn STEP + depth(node.next) if node else 0\r\n");
        let right = format!("{code}STEP = 1");
        assert_all_pass(&mbpp(), &[mbpp().example_reply(&right), right]);
        let wrong = format!("{code}STEP = 2");
        assert_eq!(outcome(&mbpp(), &wrong), TestOutcome::Failed("AssertionError".to_owned()));
    }
}
