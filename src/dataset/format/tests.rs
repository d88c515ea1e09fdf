use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::dataset::DatasetFormat;
use crate::dataset::reader::{MAX_ROW_BYTES, READ_BYTES};
use crate::dataset::test_support::with_format;
use crate::dataset::test_support::{ALL, assert_refused, gzipped, ids, read, select, skips, texts};

const PROMPTS: [&str; 2] = ["Où, \"ça\"?", "two"];

/// Files that all hold [`PROMPTS`].
const EQUIVALENT_FILES: &[&str] = &[
    "Où, \"ça\"?\n\n  two  \n",
    r#"["Où, \"ça\"?", "two"]"#,
    "// note\n[\n {\"prompt\": \"Où, \\\"ça\\\"?\"},\n {\"prompt\": \"two\"},\n]\n\n",
    "{\"Prompt\": \"O\\u00f9, \\\"ça\\\"?\"},\n \n{\"prompt\": \"two\"}",
    "{\n \"prompt\": \"Où, \\\"ça\\\"?\"\n}\n{\n \"prompt\": \"two\"\n}\n",
    "id,prompt\n1,\"Où, \"\"ça\"\"?\"\n2,two",
    "id, prompt\n1, \"Où, \"\"ça\"\"?\"\n2, two\n",
    "ID ;PROMPT ;\n1;Où, \"ça\"?;\n;;\n2;two;\n;;\n",
    "question\tanswer\nOù, \"ça\"?\t\ntwo\t2\n",
    "sep=|\nprompt|n\nOù, \"ça\"?|1\ntwo|2\n",
    "On 27\" screens,\n,\nn,prompt\n1,\"Où, \"\"ça\"\"?\"\n2,two\n",
    "prompt\nOù, \"ça\"?\n\"two\"\n",
    "My prompts\n\"\"\nprompt\n\"Où, \"\"ça\"\"?\"\ntwo\n",
];

#[test]
fn every_way_of_saving_gives_the_same_prompts() {
    for text in EQUIVALENT_FILES {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let (front, back) = text.as_bytes().split_at(7);
        for bytes in [
            text.as_bytes().to_vec(),
            text.replace('\n', "\r").into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            gzipped(&windows),
            [gzipped(front), gzipped(back)].concat(),
        ] {
            let dataset = read(bytes);
            assert_eq!(texts(&dataset), PROMPTS, "{text}");
            assert_eq!(ids(&dataset), ["1", "2"], "{text}");
            assert_eq!(dataset.scan.skipped, [], "{text}");
        }
    }
}

#[test]
fn a_cell_of_several_lines_is_one_prompt_and_later_lines_keep_their_numbers() {
    let dataset = read("Title\r\n\r\nid,prompt\r\n1,\"a\r\n\r\nb\"\r\n2,\r\n");
    assert_eq!(texts(&dataset), ["a\n\nb"]);
    assert_eq!(dataset.scan.layout, "CSV, header on line 3, column \"prompt\"");
    assert_eq!(skips(&dataset), ["Skipped the row on line 7: a blank prompt."]);
}

#[test]
fn text_that_resembles_csv_or_json_stays_text() {
    for text in [
        "Hello, world\nThanks, friend\nWell, then",
        "Hello, world\nQuestion, anyone\nYes, no",
        "Given a picture, text, or sound, what is it?\nOne, two, three, go!",
        "What is 1,000 + 5\nWhat is 2,000 + 3",
        "Plot f(x,y)\nPlot g(a,b)",
        "1, 2, 3 and then?\n2, 4, 6 and then?",
        "[urgent] Help me\n[later] Thanks",
        "[3, 1, 2] sorted is what?",
        "[1, 2]\nWhat is that?",
        "[{\"a\": 1}] means what?",
        "{name} is a placeholder\n{\"a\": 1}\nWhy?",
        "{\"a\": 1} is what format?\n{\"a\": } is wrong, why?",
        "{\"a\": 1}\nExplain the above",
        "\"To be\", he said\n\"Not\", she said",
        "# Heading\nWhat is this?\ntext\nAnd this?",
    ] {
        assert_eq!(texts(&read(text)), text.lines().collect::<Vec<_>>());
    }
}

#[test]
fn a_table_without_a_prompt_column_is_not_read_as_lines() {
    for text in [
        "name,sentence\nAda,\"Hello, you\"\nBob,Hi\n",
        "Export\n\nname;sentence\nAda;Hello\n",
        "id, sentence\n1, Hello\n",
        "1,What is this?\n2,And this?\n",
        "What is this?\tchat\nAnd this?\tchat\n",
        "sentence\n\"Hello, you\"\nHi\n",
    ] {
        assert_refused(select(text, &ALL), "this looks like a table");
        assert!(select(format!("prompt\n{text}"), &ALL).is_ok(), "the advice does not work for {text}");
    }
}

#[test]
fn bad_rows_are_skipped_with_their_reasons() {
    let lines = read(b"{\"prompt\": oops}\n{\"prompt\": \"a\"}\n7\n{\"prompt\": \"\xe9\"}\n{\"prompt\": 5}\n{\"prompt\": \"b");
    assert_eq!(texts(&lines), ["a"]);
    assert_eq!(lines.scan.rows_read, 6);
    assert_eq!(
        skips(&lines),
        [
            "Skipped the row on line 1: not valid JSON.",
            "Skipped the row on line 3: not a JSON object.",
            "Skipped the row on line 4: not UTF-8 text; save the file as UTF-8.",
            "Skipped the row on line 5: something other than text where the prompt should be.",
            "Skipped the row on line 6: JSON that is cut off."
        ]
    );
    for file in [
        &b"[{\"prompt\": \"a\"},\nnull,\n{\"prompt\": \"\xe9\"},\n{\"prompt\": \"\\ud83d\"},\n{}]"[..],
        b"id,prompt\n1,b,c\n2\n3,\"b\" c\n4,\xe9\n5,a\n",
    ] {
        let dataset = read(file);
        let first_lines: Vec<_> = dataset.scan.skipped.iter().map(|skipped| skipped.first_line).collect();
        assert_eq!(texts(&dataset), ["a"]);
        assert_eq!(first_lines, [2, 3, 4, 5]);
    }
}

#[test]
fn a_broken_file_is_refused_with_its_line() {
    for (text, expected) in [
        ("[\n{\"prompt\": \"a\"},\n{\"prompt\": \"b", "line 3: the JSON is cut off"),
        ("[\n{\"prompt\": \"a\"},", "line 2: the JSON is cut off"),
        ("[\n{\"prompt\": \"a\"}", "line 2: the JSON is cut off"),
        ("[\n{\"prompt\": \"a\"}\n{\"prompt\": \"b\"}]", "line 3: a comma is missing"),
        ("[\n{\"prompt\": \"a\"},\n{\n\"prompt\": b}]", "line 4: not valid JSON (expected value)"),
        ("[{'prompt': 'a'}]", "line 1: not valid JSON"),
        ("[{\"prompt\": \"a\"}]\n[{\"prompt\": \"b\"}]", "line 2: more follows"),
        ("id,prompt\n1,a\n2,\"b\n3,c\n", "line 3: a quoted cell starts here"),
        ("id,prompt\n1,\"a\n2,\"b\"\n", "line 2: a quoted cell starts here"),
        ("prompt,Prompt\na,b\n", "line 1: two columns"),
        ("{\n\"data\": [{\"prompt\": \"a\"}]\n}", "save that list by itself"),
        ("id,prompt\n", "has no usable prompt. It has no rows."),
        ("[]", "It has no rows."),
        (" \n", "the file is empty"),
    ] {
        assert_refused(select(text, &ALL), expected);
    }
}

#[test]
fn a_row_may_be_split_between_reads_at_any_byte() {
    for (opening, tail) in [
        ("[{\"prompt\": \"", "\"}, 12.5e3, {\"n\": -1.5, \"prompt\": \"\\u00e9\"}]"),
        ("n,prompt\n1,\"", "\"\n2,\"\"\"\" \"\n3,\"é\"\n"),
    ] {
        for overhang in 0..=tail.len() {
            let long = "x".repeat(READ_BYTES - opening.len() - overhang);
            let dataset = read(format!("{opening}{long}{tail}"));
            // `assert_eq!` would print the whole of the long prompt.
            assert!(texts(&dataset) == [&long, "é"], "{opening} {overhang}");
            assert_eq!(dataset.scan.rows_read, 3, "{opening} {overhang}");
        }
    }
}

#[test]
fn a_row_over_the_limit_is_never_held_whole() {
    let long = "x".repeat(MAX_ROW_BYTES + 1);
    let dataset = read(format!("a\n{long}\nb"));
    assert_eq!(texts(&dataset), ["a", "b"]);
    assert_eq!(skips(&dataset), ["Skipped the row on line 2: longer than 16 MiB."]);
    assert_refused(select(format!("[\"a\",\n\"{long}\"]"), &ALL), "line 2: this row is longer than 16 MiB");
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let nested = "[".repeat(50_000) + &"]".repeat(50_000);
    assert_eq!(texts(&read(format!("[{{\"extra\": {nested}, \"prompt\": \"a\"}}]"))), ["a"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_the_csv_crate_writes_is_read_back(
        prompts in prop::collection::vec("[a\"é,;][a\"é,;\t\n |]{0,12}[a\"é,;]", 1..6),
        separator in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["prompt", "n"]).unwrap();
        for prompt in &prompts {
            writer.write_record([prompt, "1"]).unwrap();
        }
        let dataset = read(writer.into_inner().unwrap());
        prop_assert_eq!(texts(&dataset), prompts);
    }

    #[test]
    fn a_damaged_file_never_panics_and_every_row_is_accounted_for(
        text in prop::sample::select(EQUIVALENT_FILES),
        at: prop::sample::Index,
        byte in prop::sample::select(&b"\"\\\n,[]{}\0\xff"[..]),
        cut_off: bool,
    ) {
        let mut bytes = text.as_bytes().to_vec();
        bytes[at.index(text.len())] = byte;
        bytes.truncate(if cut_off { at.index(text.len()) } else { text.len() });
        if let Ok(dataset) = select(bytes, &ALL) {
            let skipped: u64 = dataset.scan.skipped.iter().map(|skipped| skipped.rows).sum();
            prop_assert_eq!(dataset.prompts.len() as u64 + skipped, dataset.scan.rows_read);
        }
    }
}

#[test]
fn a_given_format_overrules_the_guess() {
    for (file, format, prompts) in [
        ("question,text\nHi,ho\n", DatasetFormat::Text, &["question,text", "Hi,ho"][..]),
        ("{\"prompt\": \"Hi\"}\n", DatasetFormat::Text, &["{\"prompt\": \"Hi\"}"]),
        ("```json\n[1]\n", DatasetFormat::Text, &["```json", "[1]"]),
        ("Frage\nWie, wo?\n", DatasetFormat::Csv, &["Wie, wo?"]),
        ("a,b\tprompt\n1,2\tHi\n", DatasetFormat::Tsv, &["Hi"]),
        ("Fish?,oak,pike,B\n", DatasetFormat::Mmlu, &["Fish?\nA. oak\nB. pike"]),
        ("Title\nMore\n{\"prompt\": \"Hi\"}\n", DatasetFormat::Jsonl, &["Hi"]),
        ("{\"prompt\": \"a\"} {\"prompt\": \"b\"}", DatasetFormat::Json, &["a", "b"]),
    ] {
        assert_eq!(texts(&select(file, &with_format(format)).unwrap()), prompts, "{file}");
    }
    assert_refused(select("Hello\n", &with_format(DatasetFormat::Parquet)), "not Parquet");
    assert_refused(select("{\"prompt\": \"Hi\"}", &with_format(DatasetFormat::Sharegpt)), "no list of turns");
    assert_refused(select(b"H\0e\0l\0l\0o\0", &with_format(DatasetFormat::Text)), "binary data");
}
