//! Traces, clean and as spreadsheets save them.

use super::Trace;
use crate::base::error::Result;
use crate::dataset::DatasetSource;
use crate::dataset::test_support::saved;

fn read(contents: impl AsRef<[u8]>) -> Result<Trace> {
    let (_file, source) = saved(contents);
    super::read(&source)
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
    for file in files.map(|file| file.as_bytes().to_vec()).into_iter().chain([utf16]) {
        let trace = read(&file).unwrap();
        assert_eq!(times_and_lengths(&trace), [(0.0, 1200, 18), (1.5, 472, 7)], "{}", file.escape_ascii());
        assert_eq!(trace.pass.skipped.len(), 0, "{}", file.escape_ascii());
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
        assert_eq!(trace.pass.skipped.len(), 0, "{times}");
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
    assert_eq!(trace.pass.skipped.iter().map(|skipped| skipped.first_line).collect::<Vec<_>>(), [2, 4]);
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
    assert_eq!(fitting.pass.skipped[0].rows, 1);
}
