//! Files of questions, in their published layouts and as spreadsheets save them.

use serde_json::json;

use super::*;
use crate::dataset::test_support::{
    ALL, SHUFFLED, assert_refused, first_request, saved, skips, texts, unused, with_column, with_template,
};
use crate::dataset::{DecimalSeparator, RowOptions};

fn questions(file: &str, selection: &Selection) -> Result<Dataset> {
    let (_file, source) = saved(file);
    load(Some(&source), selection, 0)
}

fn expected(prompt: &Prompt) -> &Expected {
    match &prompt.answer_key {
        Some(AnswerKey::Answer(expected)) => expected,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn answers(file: &str, selection: &Selection) -> Vec<String> {
    questions(file, selection).unwrap().prompts.iter().map(|prompt| expected(prompt).to_string()).collect()
}

/// The first question without the instruction that follows it.
fn asked(dataset: &Dataset) -> String {
    texts(dataset)[0].rsplit_once("\n\n").unwrap().0.to_owned()
}

#[test]
fn each_layout_gives_its_question_and_its_answer() {
    const CHOICES: &str = "Q\nA. x\nB. y\nC. z";
    for (file, question, answer) in [
        (r##"{"question": "Q", "answer": "So 2*600=<<2*600=1200>>1200\n#### 1,200"}"##, "Q", "1200"),
        ("Problem;Answer\nQ;1200\n", "Q", "1200"),
        (r#"{"prompt": "Q", "target": "Paris"}"#, "Q", "Paris"),
        (r#"{"Body": "P", "Question": "Q", "Answer": 12.0, "Equation": "( 6 * 2 )"}"#, "P\n\nQ", "12"),
        (r#"{"input": "Q", "context": "P", "answers": ["Ada", "Ivo"]}"#, "P\n\nQ", "Ada"),
        (
            r#"{"question": "Q", "context": "P", "answers": {"text": ["Ada"], "answer_start": [0]}}"#,
            "P\n\nQ",
            "Ada",
        ),
        (r#"{"question": "Q", "options": ["x", "y", "z"], "answer": "B", "answer_index": 1}"#, CHOICES, "B"),
        (r#"[{"question": "Q", "choices": ["x", "y", "z"], "answer": 1}]"#, CHOICES, "B"),
        (r#"{"question": "Q", "choices": {"text": ["x", "y", "z"]}, "answerKey": "b"}"#, CHOICES, "B"),
        (
            r#"{"question": "Q", "choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "answerKey": "2"}"#,
            CHOICES,
            "B",
        ),
        (r#"{"question": "Q", "options": {"A": "x", "B": "y", "C": "z"}, "answer": "y"}"#, CHOICES, "B"),
        (
            r#"{"question": "Q", "options": ["A)x", "B)y", "C)z"], "rationale": "So.", "correct": "B"}"#,
            CHOICES,
            "B",
        ),
        (
            r#"{"question": "Q", "choice_A": "x", "choice_B": "y", "choice_C": "z", "answer": "B"}"#,
            CHOICES,
            "B",
        ),
        ("question,A,B,C,answer\nQ,x,y,z,y\n", CHOICES, "B"),
        ("question,options,answer\nQ,\"[\"\"x\"\", \"\"y\"\", \"\"z\"\"]\",(B)\n", CHOICES, "B"),
        ("Q,x,input,z,question,B\n\"R, S\",a,b,c,d,A\n", "Q\nA. x\nB. input\nC. z\nD. question", "B"),
    ] {
        let dataset = questions(file, &ALL).unwrap();
        assert_eq!((asked(&dataset).as_str(), answers(file, &ALL)[0].as_str()), (question, answer), "{file}");
        assert_eq!(unused(&dataset), [""; 0], "{file}");
    }
}

#[test]
fn any_of_several_answers_is_right() {
    let dataset = questions(r#"{"input": "Q", "answers": ["Ada", "Ivo"]}"#, &ALL).unwrap();
    let is_right = |reply| expected(&dataset.prompts[0]).grade(reply).is_right;
    assert_eq!(["Answer: Ivo", "Answer: Ada", "Answer: Eve"].map(is_right), [true, true, false]);
}

#[test]
fn gpqas_right_answer_has_no_fixed_place_and_is_the_same_under_every_seed() {
    let rows: String = (0..40).map(|number| format!("Q{number},right,w1,w2,w3\n")).collect();
    let file =
        format!("Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3\n{rows}");
    let dataset = questions(&file, &ALL).unwrap();
    for (prompt, text) in dataset.prompts.iter().zip(texts(&dataset)) {
        assert!(text.contains(&format!("\n{}. right\n", expected(prompt))), "{text}");
    }
    let letters = answers(&file, &ALL).concat();
    assert!("ABCD".chars().all(|letter| letters.matches(letter).count() >= 4), "{letters}");
    assert_eq!(questions(&file, &Selection { seed: 7, ..ALL }).unwrap().prompts, dataset.prompts);
    assert_eq!(unused(&dataset), [""; 0]);
}

#[test]
fn places_count_from_0_and_one_past_the_end_names_the_flag() {
    let file = "question,A,B,C,answer\nQ,x,y,z,1\nR,x,y,z,3\n";
    assert_eq!(answers(file, &ALL), ["B"]);
    assert!(skips(&questions(file, &ALL).unwrap())[0].contains("--first-choice 1"));
    assert_eq!(
        answers(file, &Selection { rows: RowOptions { first_choice: 1, ..RowOptions::NONE }, ..ALL }),
        ["A", "C"]
    );
}

#[test]
fn a_row_is_no_coding_task_or_choice_by_one_name_and_its_recorded_length_is_no_limit() {
    let file = "question,a,b,entry_point,output_tokens,answer\nQ,30,40,main,2,70\n";
    let dataset = questions(file, &ALL).unwrap();
    assert_eq!((asked(&dataset), answers(file, &ALL)), ("Q".to_owned(), vec!["70".to_owned()]));
    assert_eq!(dataset.prompts[0].reply_tokens, None);
}

#[test]
fn a_missing_or_ambiguous_answer_is_refused() {
    assert_refused(
        questions(r#"{"question": "Q", "options": [2, 5, 7], "answer": "2"}"#, &ALL),
        "give its letter",
    );
    assert_refused(questions(r#"{"question": "Sort.", "answer": [1, 2, 3]}"#, &ALL), "a list as its answer");
    assert_refused(questions("question,answers\nQ,['Rome']\n", &ALL), "as Python prints it");
    assert_refused(questions(r#"{"question": "Q"}"#, &ALL), "no answer");
}

fn table(separator: char, answers: &str) -> String {
    let rows: String = answers.split('|').map(|answer| format!("Q{separator}\"{answer}\"\n")).collect();
    format!("question{separator}answer\n{rows}")
}

#[test]
fn a_spreadsheets_numbers_get_the_meaning_that_the_whole_file_shows() {
    for (separator, written, meant) in [
        (';', "1,5|1.200|-1.234,50|2 500|Paris", "1.5|1200|-1234.5|2500|Paris"),
        (';', "12,50 €|3,25%|1,2E+03", "12.5 €|3.25%|1200"),
        (';', "1.5|1,200", "1.5|1200"),
        ('\t', "1,200|1.200|1'200|1 2 3", "1200|1.2|1200|1 2 3"),
        (',', "2345.75-|−3|#N/A|NaN|None", "-2345.75|-3|None"),
        (',', "0.5|1,2|(3,4)", "0.5|1,2|(3,4)"),
    ] {
        assert_eq!(answers(&table(separator, written), &ALL).join("|"), meant, "{written}");
    }
}

#[test]
fn a_number_with_two_meanings_needs_the_flag() {
    for (separator, written) in [(';', "1.200|7"), (';', "1,5|2.5"), (',', "1,5|Paris"), (',', "1,2|3|1,000")]
    {
        assert_refused(questions(&table(separator, written), &ALL), "line 2: the answer 1");
    }
    assert_refused(questions(&table(',', "(5.25)"), &ALL), "may be negative");
    for (decimal, meant) in [(DecimalSeparator::Comma, "1200"), (DecimalSeparator::Point, "1.2")] {
        let given = Selection { rows: RowOptions { decimal: Some(decimal), ..RowOptions::NONE }, ..ALL };
        assert_eq!(answers(&table(';', "1.200"), &given), [meant]);
    }
}

#[test]
fn flags_choose_the_question_and_the_choices_are_shown_once() {
    let row = r#"{"问题": "Q", "背景": "A long passage to read.", "options": ["x", "y"], "answer": "B"}"#;
    let by_column = questions(row, &with_column("问题")).unwrap();
    assert_eq!(
        (asked(&by_column), unused(&by_column)),
        ("Q\nA. x\nB. y".to_owned(), vec!["背景".to_owned()])
    );
    assert_eq!(asked(&questions(row, &with_template("{问题}!")).unwrap()), "Q!\nA. x\nB. y");
    assert_eq!(asked(&questions(row, &with_template("{options}: {问题}")).unwrap()), "A. x\nB. y: Q");
}

#[test]
fn examples_go_behind_a_rows_system_prompt() {
    let row = |number| json!({"system": "Be exact.", "question": format!("Q{number}"), "answer": number});
    let (_file, source) = saved(format!("{}\n{}", row(1), row(2)));
    let request = first_request(&load(Some(&source), &ALL, 1).unwrap());
    let roles: Vec<_> =
        request["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "user"]);
    assert_eq!(request["messages"][2]["content"], "Answer: 2");
}

#[test]
fn rows_with_tests_are_coding_tasks() {
    let tests = ["assert add(1, 2) == 3"];
    for (row, shown) in [
        (
            json!({"task_id": "T/0", "prompt": "def add(a, b):\n", "entry_point": "add", "test": "def check(f): pass"}),
            "def add",
        ),
        (
            json!({"task_id": "T/0", "text": "Add.", "test_list": tests, "test_setup_code": "", "code": "1"}),
            tests[0],
        ),
        (
            json!({"task_id": "T/0", "prompt": "Add.", "test_list": tests, "test_imports": ["import math"]}),
            "import math",
        ),
    ] {
        let dataset = questions(&row.to_string(), &ALL).unwrap();
        assert!(matches!(dataset.prompts[0].answer_key, Some(AnswerKey::Tests(_))));
        assert_eq!(dataset.prompts[0].id, "T/0");
        assert!(texts(&dataset)[0].contains(shown), "{row}");
        assert_eq!(unused(&dataset), [""; 0], "{row}");
    }
}

#[test]
fn a_sample_is_spread_over_the_categories_and_never_holds_an_example() {
    let row = |index: usize| format!("q{index},{index},{}\n", if index < 75 { "law" } else { "maths" });
    let (_file, source) =
        saved(format!("question,answer,category\n{}", (0..100).map(row).collect::<String>()));
    let few_shot = 2;
    let sample = load(Some(&source), &Selection { seed: 0, limit: 8, ..SHUFFLED }, few_shot).unwrap().prompts;
    assert_eq!(sample.iter().filter(|prompt| prompt.category.as_deref() == Some("maths")).count(), 2);
    let all = load(Some(&source), &Selection { seed: 0, limit: 100, ..SHUFFLED }, few_shot).unwrap().prompts;
    assert_eq!(all.len(), 98);
    let examples = &all[0].messages[..4];
    for prompt in &all {
        assert!(!examples.contains(&prompt.messages[4]), "{}", prompt.id);
    }
}
