//! Embeddings and rerank, through every command.

use serde_json::{Value, json};

use crate::common::mock::{Mock, Request};
use crate::common::*;

/// Embeds each input as its length and its place in the alphabet, and counts a token for each word.
fn embedder() -> Mock {
    Mock::start(|request, responder| {
        if !request.is_post() {
            return responder.respond_normally(request);
        }
        let texts = request.body["input"].as_array().or(request.body["documents"].as_array()).unwrap();
        let item = |(index, text): (usize, &Value)| {
            let sum: u64 = string(text).bytes().map(u64::from).sum();
            json!({"index": index, "embedding": [string(text).len(), sum], "relevance_score": sum})
        };
        let tokens: usize = texts.iter().map(|text| string(text).split(' ').count()).sum();
        let data = Value::from_iter(texts.iter().enumerate().map(item));
        responder.respond(200, &json!({"data": data, "usage": {"prompt_tokens": tokens}}).to_string())
    })
}

/// All but the pre-flight requests.
fn posted(mock: &Mock) -> Vec<Value> {
    let bodies = mock.seen().into_iter().filter(Request::is_post).map(|request| request.body);
    bodies.filter(|body| !body.to_string().contains("Count from one to ten.")).collect()
}

#[test]
fn synthetic_inputs_have_exact_lengths_on_each_engine_and_no_metric_of_generation() {
    for engine in ["vllm", "llama-server", "tei", "generic"] {
        let sim = Sim::start(&format!("instant --engine {engine} --dimensions 96"));
        for (flags, name) in [("embeddings --batch-size", "b"), ("rerank --documents", "docs")] {
            let run =
                run(&sim.url, &format!("--endpoint {flags} 1,5 --input-tokens 40 --num-prompts 6")).exits(0);
            assert_eq!(run.json()["run"]["server"]["engine"], engine);
            assert_eq!(finding_codes(&run.json(), "warning").iter().find(|code| *code != "client_lag"), None);
            let point = &run.points()[1];
            assert_eq!(point["id"], format!("in40-{name}5-c1"));
            assert_eq!(
                json!([point["input_tokens"], point["pooling"]["inputs"]]),
                json!([6 * 5 * 40, 30]),
                "{engine}"
            );
            assert_eq!(point["mean_input_tokens"], 40.0);
            assert_eq!(number(&point["inputs_per_s"]), 30.0 / number(&point["duration_s"]));
            assert_eq!(point["e2e_ms"]["n"], 6);
            for absent in ["ttft_ms", "answer_ms", "tpot_ms", "chunk_gap_ms", "output_tokens_per_s"] {
                assert!(point[absent].is_null(), "{absent}");
            }
            execute_on("verify", &run.archive()).exits(0);
        }
    }
}

#[test]
fn tei_is_spoken_to_on_its_own_routes_unless_the_url_names_openais() {
    let sim = Sim::start("instant --engine tei");
    for (path, flags, route, field) in [
        ("", "--endpoint embeddings", "/embed", "inputs"),
        ("/embed", "", "/embed", "inputs"),
        ("/v1/embeddings", "", "/v1/embeddings", "input"),
        ("/rerank", "", "/rerank", "texts"),
    ] {
        let url = format!("{}{path}", sim.url);
        let preview = run(&url, &format!("{flags} --dry-run")).exits(0).json();
        assert_eq!(preview["url"], format!("{}{route}", sim.url));
        assert!(preview["request"][field].is_array(), "{path}");
        let point = run(&url, &format!("{flags} --num-prompts 2")).exits(0).first_point();
        assert_eq!(json!([point["requests"]["ok"], point["estimated_share"]]), json!([2, 0.0]), "{path}");
    }
    run(&sim.url, "--num-prompts 1").exits(3).stderr_has("use --endpoint embeddings or rerank");
    run(&sim.url, "--endpoint embeddings --batch-size 33 --input-tokens 16")
        .exits(3)
        .stderr_has("Lower --batch-size");
}

#[test]
fn a_dataset_is_sent_in_batches_and_a_single_pass_ends_with_a_short_one() {
    let (mock, file) = (embedder(), temp_file("a\nb\nc\nd\ne\n"));
    let flags = format!(
        "--endpoint embeddings --dataset {} --batch-size 2 --cache keep --warmup 0",
        file.path().display()
    );
    let point = run(&mock.url, &format!("{flags} --single-pass")).exits(0).first_point();
    assert_eq!(column(&posted(&mock)[..3], "/input"), json!([["a", "b"], ["c", "d"], ["e"]]));
    assert_eq!(
        json!([point["pooling"]["inputs"], point["input_tokens"], point["pooling"]["probes"]]),
        json!([5, 5, 3])
    );

    let mock = embedder();
    run(&mock.url, &format!("{flags} --num-prompts 3")).exits(0);
    assert_eq!(posted(&mock)[2]["input"], json!(["e", "a"]));
}

#[test]
fn a_query_has_its_own_documents_and_the_flag_cuts_or_fills_them_up() {
    let file = rows_file([
        json!({"query": "q", "documents": ["a", "b", "c"]}),
        json!({"query": "r", "documents": ["d"]}),
        json!({"query": "s", "documents": []}),
    ]);
    for (flags, id, expected) in [
        ("", "c1", json!([["a", "b", "c"], ["d"]])),
        ("--documents 2", "docs2-c1", json!([["a", "b"], ["d", "a"]])),
    ] {
        let mock = embedder();
        let common = format!(
            "--endpoint rerank --dataset {} --cache keep --warmup 0 --num-prompts 2",
            file.path().display()
        );
        assert_eq!(run(&mock.url, &format!("{common} {flags}")).exits(0).first_point()["id"], id);
        assert_eq!(column(&posted(&mock), "/documents"), expected);
        assert_eq!(column(&posted(&mock), "/query"), json!(["q", "r"]));
    }
}

#[test]
fn in_a_cold_run_an_unknown_server_never_gets_an_input_twice() {
    let (mock, file) = (embedder(), temp_file("a\n"));
    run(
        &mock.url,
        &format!(
            "--endpoint embeddings --dataset {} --batch-size 3 --num-prompts 2 --warmup 0",
            file.path().display()
        ),
    )
    .exits(0);
    let inputs: Vec<String> = posted(&mock)[..2]
        .iter()
        .flat_map(|body| array(&body["input"]).to_vec())
        .map(|text| text.to_string())
        .collect();
    assert_eq!(inputs.iter().collect::<std::collections::HashSet<_>>().len(), 6);
}

#[test]
fn each_fault_is_counted_as_often_as_it_was_injected_and_fails_the_gate() {
    for (endpoint, kinds) in [
        (
            "embeddings --batch-size 4",
            &["wrong_count", "wrong_dimensions", "not_finite", "zero_vector", "duplicate_vector"][..],
        ),
        ("rerank", &["wrong_count", "not_finite", "equal_scores"]),
    ] {
        let flags = format!("--endpoint {endpoint} --num-prompts 60 --warmup 0");
        let healthy = run(&Sim::start("instant").url, &flags).exits(0);
        assert_eq!(healthy.first_point()["suspects"], json!({}));
        for kind in kinds {
            let sim = Sim::start(&format!("instant --faults-after 1 --fault {kind}=1"));
            let broken = run(&sim.url, &flags).exits(0);
            assert_eq!(broken.first_point()["suspects"], json!({*kind: 60}));
            execute_on(&format!("gate --baseline {}", healthy.archive().display()), &broken.archive())
                .exits(1);
        }
    }
}

#[test]
fn a_vector_that_depends_on_its_batch_is_found_and_fails_the_gate() {
    let sim = Sim::start("instant --fault unstable_vector=1");
    let run =
        run(&sim.url, "--endpoint embeddings --batch-size 1,4 --num-prompts 10 --slo success>=99%").exits(0);
    assert_eq!(column(&run.points(), "/pooling/unstable_probes"), json!([0, 8]));
    assert_eq!(finding(&run.json(), "unstable_vectors")["points"], json!(["b4-c1"]));
    execute_on("gate", &run.archive()).exits(1).stdout_has("another vector alone");
    execute_on("verify", &run.archive()).exits(0);

    let flags = "--endpoint embeddings --batch-size 1,4 --num-prompts 10 --slo success>=99%";
    let slow = self::run(&Sim::start("instant --prefill-ms 30").url, flags).exits(0);
    let command = format!("compare --format json --label slow --label wrong {}", slow.archive().display());
    let compared = execute_on(&command, &run.archive()).json();
    assert_finding(&compared, "warning", "unstable_vectors");
    assert_eq!(compared["best"], json!(["slow"]));
    execute_on("gate", &slow.archive()).exits(0).stdout_has("vectors");
}

#[test]
fn one_long_input_in_a_batch_is_refused_or_found_cut() {
    // The second has fewer words than the context, and more tokens.
    for long in ["word ".repeat(300), "x1y2z3, ".repeat(100)] {
        let file = temp_file(format!("a fox\n{long}\nan owl\na cat\n"));
        let flags = format!(
            "--endpoint embeddings --dataset {} --batch-size 2 --num-prompts 2",
            file.path().display()
        );
        let on = |engine: &str, context: u32| {
            run(&Sim::start(&format!("instant --engine {engine} --context {context}")).url, &flags)
                .first_point()
        };
        assert_eq!(on("vllm", 128)["failures"], json!({"context_overflow": 1}));
        assert_contains(
            string(&finding(&on("tei", 128), "prompts_truncated")["message"]),
            "In 1 of 2 requests",
        );
        assert_finding(&on("ollama", 128), "warning", "prompts_truncated");
        assert_no_finding(&on("tei", 2048), "warning", "prompts_truncated");
    }
}

#[test]
fn the_gate_and_compare_judge_by_inputs_and_e2e() {
    let _quiet = cpu::timing_sensitive();
    let flags =
        "--endpoint embeddings --input-tokens 16 --num-prompts 12 --repeats 3 --price-per-hour 3.6 --gpus 2";
    let [fast, slow] =
        [10, 60].map(|ms| run(&Sim::start(&format!("instant --prefill-ms {ms}")).url, flags).exits(0));
    let baseline = fast.archive().display().to_string();
    let gate =
        execute_on(&format!("gate --format json --baseline {baseline}"), &slow.archive()).exits(1).json();
    assert_eq!(column(array(&gate["figures"]), "/figure"), json!(["inputs_per_s", "e2e_p50", "e2e_p95"]));
    assert_eq!(gate["figures"][0]["verdict"], "fail");
    let compared = execute_on(&format!("compare --label fast --label slow {baseline}"), &slow.archive());
    assert_lacks(&compared.exits(0).stdout_has("In throughput, fast leads").stdout, "TTFT");

    let point = fast.first_point();
    assert_eq!(point["cost"]["per_million_output_tokens"], Value::Null);
    assert_within(
        number(&point["cost"]["per_million_tokens"]) * number(&point["input_tokens_per_s"]),
        999.99..1000.01,
    );
    assert_eq!(2.0 * number(&point["pooling"]["inputs_per_s_per_gpu"]), number(&point["inputs_per_s"]));
}

#[test]
fn no_output_speaks_of_metrics_that_do_not_exist() {
    let sim = Sim::start("instant --prefill-ms 2");
    let sweep = run(&sim.url, "--profile quick-start --endpoint rerank --slo e2e_p95<=5s --price-per-hour 2")
        .exits(0);
    for format in ["table", "markdown", "html"] {
        let shown = execute_on(&format!("report --format {format}"), &sweep.archive())
            .exits(0)
            .stdout_has("inputs/s")
            .stdout;
        for word in ["TTFT", "ttft_", "TPOT", "Output ", "output tok", "ost output", "NaN", "Sample replies"]
        {
            assert_lacks(&shown, word);
        }
    }
}

#[test]
fn a_search_and_a_soak_take_the_built_in_profiles() {
    let sim = Sim::start("instant --prefill-ms 5");
    let base = format!("--base-url {}/v1/embeddings --format json", sim.url);
    let search =
        execute(&format!("search {base} --profile capacity-search --concurrency 1..2 --max-seconds 0.3"));
    assert_eq!(search.exits(0).json()["run"]["plan"]["slos"], json!(["e2e_p95<=2s", "success>=99%"]));
    let soak =
        execute(&format!("soak {base} --profile soak --concurrency 2 --max-seconds 6 --window 1")).json();
    assert_eq!(column(array(&soak["soak"]["drift"]), "/figure"), json!(["inputs_per_s", "e2e_p50_ms"]));
}

#[test]
fn flags_of_the_other_kind_of_model_are_refused_with_the_fix() {
    for (flags, fix) in [
        ("--batch-size 4", "--endpoint embeddings"),
        ("--endpoint embeddings --documents 4", "--endpoint rerank"),
        ("--endpoint embeddings --max-tokens 4", "is for generation"),
        ("--endpoint rerank --slo ttft_p95<=1s", "such as e2e_p95"),
        ("--slo inputs_per_s>=1", "has no inputs_per_s"),
        ("--endpoint embeddings --images 1", "--endpoint chat"),
        ("--images 1 --image-size 0x5", "like 1280x720"),
    ] {
        execute(&format!("run --simulate instant {flags}")).exits(2).stderr_has(fix);
    }
}

#[test]
fn a_rerank_of_rows_own_documents_resumes_and_is_compared_only_at_like_counts() {
    let row = |count| json!({"query": format!("q{count}"), "documents": Vec::from_iter((0..count).map(|it| format!("d{it}")))});
    let file = rows_file([2, 2, 30].map(row));
    let flags =
        format!("run --simulate instant --format json --endpoint rerank --dataset {}", file.path().display());
    let stopped = execute(&format!("{flags} --concurrency 1,2 --max-seconds 1 --total-seconds 1.5"));
    let resumed = execute_on("run --format json --total-seconds 60 --resume", &stopped.archive()).exits(0);
    assert_eq!(column(&resumed.points(), "/id"), json!(["c1", "c2"]));

    let [short, long] = [2, 3].map(|count| execute(&format!("{flags} --num-prompts {count}")).exits(0));
    let compared = execute_on(&format!("compare {}", short.archive().display()), &long.archive());
    compared.exits(4).stdout_has("2.0 documents");
}

#[test]
fn top_n_counts_every_document_only_if_it_was_answered_in_full() {
    for (results, inputs, meets_slo) in [(3, 20, true), (2, 4, true), (0, 0, false)] {
        let mock = Mock::start(move |request, responder| {
            let result = |index: usize| json!({"index": index, "relevance_score": index});
            responder.respond(
                if request.is_post() { 200 } else { 404 },
                &json!({"results": Vec::from_iter((0..results).map(result))}).to_string(),
            )
        });
        let flags = r#"--model m --endpoint rerank --documents 10 --extra-body {"top_n":3} --num-prompts 2 --slo e2e_p95<=60s"#;
        let point = run(&mock.url, flags).first_point();
        assert_eq!(json!([point["pooling"]["inputs"], point["slo"]["met"]]), json!([inputs, meets_slo]));
    }
}

#[test]
fn probes_that_show_nothing_are_no_pass() {
    let flags = "--endpoint embeddings --batch-size 2 --num-prompts 3 --slo success>=99%";
    let repeating = run(&embedder().url, flags).exits(0);
    assert_finding(&repeating.first_point(), "note", "probes_cached");
    assert_lacks(&execute_on("gate", &repeating.archive()).exits(0).stdout, "vectors");

    let alone_gets = |status: u16, embedding: Value| {
        let mock = Mock::start(move |request, responder| {
            let Some(texts) = request.body["input"].as_array() else {
                return responder.respond_normally(request);
            };
            if texts.len() == 1 && string(&texts[0]).len() > 300 {
                return responder.respond(status, &json!({"data": [{"embedding": embedding}]}).to_string());
            }
            let item = |text: &Value| json!({"embedding": [1, string(text).bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()))]});
            responder.respond(200, &json!({"data": Value::from_iter(texts.iter().map(item))}).to_string())
        });
        let file = temp_file("some words ".repeat(40));
        run(&mock.url, &format!("{flags} --dataset {}", file.path().display())).exits(0)
    };
    let unprobed = alone_gets(500, json!([1, 2]));
    assert_eq!(unprobed.first_point()["pooling"]["unstable_probes"], Value::Null);
    execute_on("gate", &unprobed.archive()).exits(4).stdout_has("embedded again alone");
    let broken = alone_gets(200, json!([null, 2])).first_point();
    assert_eq!(
        json!([broken["pooling"]["unstable_probes"], broken["pooling"]["probe_similarity"]]),
        json!([3, null])
    );
    assert_contains(string(&finding(&broken, "unstable_vectors")["message"]), "a broken vector");
}

#[test]
fn other_dimensions_are_another_model_to_the_gate() {
    let [wide, narrow] = [64, 8].map(|dimensions| {
        let sim = Sim::start(&format!("instant --dimensions {dimensions}"));
        run(&sim.url, "--endpoint embeddings --num-prompts 2").exits(0)
    });
    let command = format!("gate --baseline {}", wide.archive().display());
    execute_on(&command, &narrow.archive()).exits(4).stdout_has("(64 against 8)");
}

#[test]
fn the_export_for_vllm_compares_as_its_own_run() {
    let flags = "--endpoint embeddings --input-tokens 64 --batch-size 4 --num-prompts 5";
    let run = run(&Sim::start("instant").url, flags).exits(0);
    let export = temp_file(execute_on("report --format vllm-json", &run.archive()).stdout);
    let command = format!("compare --format json --label a --label b {}", export.path().display());
    let changes = execute_on(&command, &run.archive()).exits(0).json()["comparisons"][0]["changes"].take();
    assert_eq!(array(&changes).len(), 5);
    assert!(array(&changes).iter().all(|change| number(&change["change"]).abs() < 1e-9), "{changes}");

    let theirs = temp_file(json!({"backend": "openai-embeddings", "completed": 5}).to_string());
    execute_on(&format!("compare {}", theirs.path().display()), &run.archive())
        .exits(2)
        .stderr_has("how many inputs");
}

#[test]
fn an_open_loop_in_shards_adds_up_its_inputs_and_probes() {
    let (sim, sync, merged) =
        (Sim::start("instant"), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let flags = format!(
        "--endpoint embeddings --batch-size 3 --rate 40 --num-prompts 6 --sync {}",
        sync.path().display()
    );
    let shards = [0, 1].map(|index| start(run_command(&sim.url, &format!("{flags} --shard {index}/2"))));
    let [first, second] = shards.map(|shard| shard.finish().exits(0));
    let command =
        format!("merge --format json --out {} {}", merged.path().display(), first.archive().display());
    let point = execute_on(&command, &second.archive()).exits(0).first_point();
    assert_eq!(json!([point["pooling"]["inputs"], point["pooling"]["probes"]]), json!([18, 6]));
}

#[test]
fn an_input_that_only_its_marker_makes_too_long_is_explained() {
    let sim = Sim::start("instant --engine generic --context 64");
    let file = temp_file("a ".repeat(60));
    let flags = format!("--endpoint embeddings --dataset {} --num-prompts 1", file.path().display());
    assert_contains(
        string(&finding(&run(&sim.url, &flags).first_point(), "failures")["advice"]),
        "--cache keep",
    );
    run(&sim.url, &format!("{flags} --cache keep")).exits(0);
}

/// Counts a token for each word, and at most `max_tokens` for a query with one document.
fn reranker(max_tokens: usize, counts_query_once: bool, has_usage: bool) -> Mock {
    Mock::start(move |request, responder| {
        let Some(documents) = request.body["documents"].as_array() else {
            return responder.respond_normally(request);
        };
        let words = |text: &Value| string(text).split(' ').count();
        let query = words(&request.body["query"]);
        let pairs: usize = documents.iter().map(|text| (query + words(text)).min(max_tokens)).sum();
        let tokens = if counts_query_once { pairs - query * (documents.len() - 1) } else { pairs };
        let results =
            Vec::from_iter((0..documents.len()).map(|index| json!({"index": index, "score": index})));
        let usage = has_usage.then(|| json!({"total_tokens": tokens}));
        responder.respond(200, &json!({"results": results, "usage": usage}).to_string())
    })
}

#[test]
fn a_long_query_counts_with_each_document_whatever_the_server_says() {
    let documents = json!(["a fox", "an owl", "a cat", "a dog", 1984]);
    let file = rows_file([json!({"query": "the ".repeat(59) + "end", "documents": documents})]);
    let flags = format!("--endpoint rerank --dataset {} --num-prompts 2 --cache keep", file.path().display());
    let warnings = |run: &Run| {
        let codes = finding_codes(&run.json(), "warning").into_iter();
        Vec::from_iter(codes.filter(|code| code != "client_lag"))
    };
    let whole = run(&reranker(100, false, true).url, &flags).exits(0);
    assert_eq!(whole.first_point()["mean_input_tokens"], 61.8);
    assert_eq!(warnings(&whole), [""; 0]);

    let cut = run(&reranker(40, false, true).url, &flags).exits(0);
    assert_eq!(warnings(&cut), ["prompts_truncated"]);
    let compared = execute_on(&format!("compare {}", whole.archive().display()), &cut.archive());
    compared.exits(4).stdout_has("62 tokens");

    let once = run(&reranker(100, true, true).url, &flags).exits(0);
    assert_eq!(warnings(&once), ["query_counted_once"]);
    let estimated = run(&reranker(100, false, false).url, &flags).first_point();
    assert_within(number(&estimated["mean_input_tokens"]), 60.0..72.0);
}
