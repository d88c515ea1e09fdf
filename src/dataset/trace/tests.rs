//! Traces, clean and as spreadsheets save them.

use super::{TimeUnit, Trace, TraceFile, TraceOptions, TraceTurn};
use crate::base::error::Result;
use crate::dataset::DatasetSource;
use crate::dataset::test_support::{parquet_fixture, saved};

fn read(contents: impl AsRef<[u8]>) -> Result<Trace> {
    read_with(contents, TraceOptions::default())
}

fn read_with(contents: impl AsRef<[u8]>, options: TraceOptions) -> Result<Trace> {
    let (_file, source) = saved(contents);
    match super::read(&source, options)? {
        TraceFile::Requests(trace) => Ok(trace),
        TraceFile::Sessions(_) => panic!("read as sessions"),
    }
}

/// Four requests of 1,024 tokens whose first two blocks are the same. `more` is added to each row's JSON.
fn rows_with_blocks(gap: f64, blocks: u64, more: &str) -> String {
    let row = |index: u64| {
        let hashes: Vec<u64> =
            (0..blocks).map(|block| if block < 2 { block } else { 1000 * index + block }).collect();
        let time = index as f64 * gap;
        format!(
            r#"{{"timestamp": {time}, "input_length": 1024, "output_length": 4, "hash_ids": {hashes:?}{more}}}"#
        )
    };
    (0..4).map(row).collect::<Vec<_>>().join("\n")
}

/// When the last request is due, and how many of its tokens were sent before.
fn last_request(trace: &Trace) -> (f64, u32) {
    let last = trace.calls.last().unwrap();
    (last.at_s, last.reusable_tokens)
}

/// Each request's time in seconds, input tokens and output tokens.
fn times_and_lengths(trace: &Trace) -> Vec<(f64, u32, u32)> {
    trace.calls.iter().map(|request| (request.at_s, request.input_tokens, request.output_tokens)).collect()
}

#[test]
fn every_layout_and_every_way_to_save_it_gives_the_same_requests() {
    let utf16: Vec<u8> =
        "\u{feff}Timestamp\tRequest tokens\tResponse tokens\r\n5\t1200\t18\r\n6,5\t472\t7\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
    let files = [
        "{\"timestamp\": 1000, \"input_length\": 1200, \"output_length\": 18}\n{\"timestamp\": 2500, \"input_length\": 472, \"output_length\": 7}",
        "Timestamp,Model,Request tokens,Response tokens,Log Type\n5,ChatGPT,1200,18,API log\n6.5,GPT-4,472,7,API log\n",
        "\u{feff}\"Timestamp\",\"Request tokens\",\"Response tokens\",,\r\n\"1,006.5\",\"472.0\",\"7\",,\r\n,,,,\r\n\"1,005\",\"1,200\",\"18\",,\r\n",
        "sep=;\nTimestamp;Request tokens;Response tokens\n5;1.200;18\n6,500;472;7,00\n",
        "My trace\n\n timestamp , request_tokens , response_tokens\n 5 , 1.2E+03 , 18\n 6.5 , 472 , 7",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.6805900,1200,18\n2023-11-17 00:00:01.1805900,472,7\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-10 00:00:00.009930+00:00,1200,18\n2024-05-10T00:00:01.509930Z,472,7\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n11/16/2023 6:15:46 PM,1200,18\n11/16/2023 6:15:47.5 PM,472,7\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n45246.7609490741,1200,18\n45246.7609664352,472,7\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n16 Nov 2023 18:15:46,1200,18\n\"Nov 16, 2023 18:15:47.5\",472,7\n",
        "{\"timestamp\": \"0\", \"input_length\": 1200.0, \"output_length\": 18, \"hash_ids\": [1.0, \"2\"]}\n{\"timestamp\": 1500, \"input_length\": 472, \"output_length\": 7}",
        "TIMESTAMP;ContextTokens;GeneratedTokens\n16.11.2023 18:15:46,000;1200;18\n16.11.2023 18:15:47,500;472;7\n",
    ];
    for file in files.map(|file| file.as_bytes().to_vec()).into_iter().chain([
        utf16,
        parquet_fixture("trace-us.parquet"),
        parquet_fixture("trace-ns.parquet"),
    ]) {
        let trace = read(&file).unwrap();
        assert_eq!(times_and_lengths(&trace), [(0.0, 1200, 18), (1.5, 472, 7)], "{}", file.escape_ascii());
        assert_eq!(trace.scan.skipped.len(), 0, "{}", file.escape_ascii());
    }
}

#[test]
fn a_time_with_two_meanings_gets_the_one_that_fits_the_whole_file() {
    let burst = "Timestamp;Request tokens;Response tokens";
    let azure = "TIMESTAMP;ContextTokens;GeneratedTokens";
    for (header, times, length_s) in [
        (azure, "10/05/2024 23:59:58|11/05/2024 00:00:01", 3.0),
        (azure, "12/05/2024 23:59:58|13/05/2024 00:00:01", 3.0),
        (azure, "05/10/2024 23:59:58|05/11/2024 00:00:01", 3.0),
        (azure, "2024-05-10 12:00:00+01:00|2024-05-10T11:00:03Z", 3.0),
        (azure, "0|4.3|45000", 45000.0),
        (azure, "1700000000|1700000004.5", 4.5),
        (burst, "5.125|7.250|8.5", 3.375),
        (&burst.replace(';', "\t"), "5,125|7,25|8,5", 3.375),
    ] {
        let separator = if header.contains(';') { ';' } else { '\t' };
        let rows: String = times.split('|').map(|time| format!("{time}{separator}9{separator}9\n")).collect();
        let trace = read(format!("{header}\n{rows}")).unwrap();
        assert_eq!(trace.calls.last().unwrap().at_s, length_s, "{times}");
        assert_eq!(trace.scan.skipped.len(), 0, "{times}");
    }
}

#[test]
fn times_that_a_spreadsheet_shortened_are_refused_and_failures_are_counted() {
    for time in ["15:46.7", "11/16/2023 18:15"] {
        let message =
            read(format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{time},1,1\n")).err().unwrap().to_string();
        assert!(message.contains("use the original file"), "{message}");
    }
    let trace = read("Timestamp,Request tokens,Response tokens\n1,5,0\n2,5,5\n3,x,5\n").unwrap();
    assert_eq!(times_and_lengths(&trace), [(0.0, 5, 5)]);
    assert_eq!(trace.scan.skipped.iter().map(|skipped| skipped.first_line).collect::<Vec<_>>(), [2, 4]);
    assert!(read("a,b\n1,2\n").err().unwrap().to_string().contains("timestamp"));
}

#[test]
fn only_requests_that_are_replayed_make_a_prefix_reusable() {
    let file = "timestamp,input_length,output_length,hash_ids\n0,5000,9,\"[1, 2, 3]\"\n1,1100,9,\"[1, 2, 4]\"\n2,1000,9,\"[1, 2]\"\n3,1100,9,\"[1, 5, 4]\"\n";
    let reusable =
        |trace: &Trace| trace.calls.iter().map(|request| request.reusable_tokens).collect::<Vec<_>>();
    let whole = read(file).unwrap();
    assert_eq!(reusable(&whole), [0, 1024, 1000, 512]);
    let fitting = whole.within(Some(2048), None, &DatasetSource::BuiltIn("")).unwrap();
    assert_eq!(reusable(&fitting), [0, 1000, 512]);
    assert_eq!(fitting.scan.skipped[0].rows, 1);
}

#[test]
fn a_bailian_trace_has_seconds_and_blocks_of_16() {
    let trace =
        read(rows_with_blocks(0.5, 64, r#", "chat_id": 1, "parent_chat_id": -1, "type": "text", "turn": 1"#))
            .unwrap();
    assert_eq!(last_request(&trace), (1.5, 32));
    assert_eq!(trace.unusual_units.as_deref(), Some("seconds, 16 tokens a block"));
    assert_eq!((trace.doubts.len(), trace.scan.fields.unused().len()), (0, 0));
}

#[test]
fn the_rows_give_the_block_size_and_flags_overrule_both_units() {
    assert_eq!(last_request(&read(rows_with_blocks(500.0, 16, "")).unwrap()), (1.5, 128));
    assert_eq!(read(rows_with_blocks(20.0, 16, "")).unwrap().doubts.len(), 1);
    let unclear = rows_with_blocks(0.5, 16, "");
    assert!(read(&unclear).err().unwrap().to_string().contains("--trace-time-unit"));
    let given = TraceOptions {
        time_unit: Some(TimeUnit::Seconds),
        block_tokens: Some(48),
        ..TraceOptions::default()
    };
    let trace = read_with(&unclear, given).unwrap();
    assert_eq!((last_request(&trace), trace.doubts.len()), ((1.5, 96), 0));
}

#[test]
fn units_that_the_rows_speak_against_are_doubted_with_their_flag() {
    let slow = "Timestamp,Request tokens,Response tokens\n0,9,9\n500,9,9\n1000,9,9\n".to_owned();
    for (file, flag) in [
        (rows_with_blocks(2.0, 2, ""), Some("--trace-time-unit")),
        (rows_with_blocks(20.5, 2, ""), Some("--trace-time-unit")),
        (slow, Some("--trace-time-unit")),
        (rows_with_blocks(500.0, 1, ""), Some("--trace-block-tokens")),
        (rows_with_blocks(500.0, 5, ""), Some("--trace-block-tokens")),
        (rows_with_blocks(500.0, 2, ""), None),
        (rows_with_blocks(0.0, 2, ""), None),
    ] {
        let trace = read(&file).unwrap();
        assert_eq!(trace.block_tokens, 512);
        assert_eq!(trace.doubts.len(), usize::from(flag.is_some()), "{file}");
        assert!(flag.is_none_or(|flag| trace.doubts[0].contains(flag)), "{file}");
    }
}

#[test]
fn times_since_1970_show_their_own_unit() {
    for per_second in [1_u64, 1000, 1_000_000, 1_000_000_000] {
        let [first, last] = [1_700_000_000, 1_700_000_002].map(|seconds| seconds * per_second);
        for header in ["timestamp,input_length,output_length", "Timestamp,Request tokens,Response tokens"] {
            let trace = read(format!("{header}\n{first},9,9\n{last},9,9\n")).unwrap();
            assert_eq!((last_request(&trace).0, trace.doubts.len()), (2.0, 0), "{header} {per_second}");
        }
    }
}

#[test]
fn a_block_is_shared_only_behind_the_same_blocks() {
    let file = "timestamp,input_length,output_length,hash_ids\n0,1024,9,\"[1, 2]\"\n900,1024,9,\"[2, 1]\"\n";
    assert_eq!(last_request(&read(file).unwrap()).1, 0);
}

#[test]
fn a_row_without_a_time_is_the_next_turn_of_its_session() {
    let trace = read(
        r#"{"session_id": "a", "timestamp": 1000, "input_length": 90, "output_length": 4}
        {"session_id": "b", "timestamp": 3000, "input_length": 80, "output_length": 5}
        {"session_id": "a", "delay": 250, "input_length": 60, "output_length": 6}
        {"session_id": "b", "timestamp": 4000, "input_length": 70, "output_length": 7}"#,
    )
    .unwrap();
    assert_eq!(times_and_lengths(&trace), [(0.0, 90, 4), (2.0, 80, 5), (3.0, 70, 7)]);
    assert_eq!(trace.calls[0].later_turns, [TraceTurn { pause_s: 0.25, input_tokens: 60, output_tokens: 6 }]);
    let fitting = trace.within(Some(90), None, &DatasetSource::BuiltIn("")).unwrap();
    assert_eq!((fitting.calls.len(), fitting.scan.skipped[0].rows), (2, 2));
}
