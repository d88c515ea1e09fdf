use super::*;

fn sum(values: &Value) -> u64 {
    values.as_array().unwrap().iter().map(|value| value.as_u64().unwrap()).sum()
}

#[test]
fn accepted_tokens_leave_as_one_chunk_or_as_a_burst() {
    let chunks = |engine| {
        let mut config = instant(engine);
        config.speculation.acceptance = vec![1.0, 1.0, 0.0];
        start(config).post(COMPLETIONS, &completion(json!("Hi"), json!({}))).words_per_chunk()
    };
    assert_eq!(chunks(Engine::Vllm), [1, 3, 3, 3, 2]);
    assert_eq!(chunks(Engine::LlamaServer), [1; 12]);
}

#[test]
fn the_figures_of_a_request_equal_the_truth() {
    for (engine, place, drafted, accepted, histogram) in [
        (
            Engine::Vllm,
            "/metrics/speculative_decoding",
            "num_draft_tokens",
            "num_accepted_draft_tokens",
            Some("acceptance_histogram"),
        ),
        (
            Engine::Trtllm,
            "/choices/0/speculative_decoding",
            "total_draft_tokens",
            "total_accepted_draft_tokens",
            Some("acceptance_histogram"),
        ),
        (
            Engine::Sglang,
            "/sglext/spec_tokens_details",
            "spec_num_proposed_drafts",
            "spec_num_correct_drafts",
            Some("spec_correct_drafts_histogram"),
        ),
        (Engine::LlamaServer, "/timings", "draft_n", "draft_n_accepted", None),
    ] {
        let mut config = speculating(engine);
        let unasked = start(config.clone()).post(CHAT, &chat(json!({})));
        assert_eq!(unasked.all(place).is_empty(), engine != Engine::LlamaServer);

        config.speculation.per_request = true;
        let asking =
            if engine == Engine::Sglang { json!({"return_spec_tokens_details": true}) } else { json!({}) };
        let simulator = start(config);
        let figures = simulator.post(CHAT, &chat(asking)).last(place);
        let truth = simulator.truth();
        assert!(sum(&truth["accepted_per_position"]) > 0);
        assert_eq!((&figures[drafted], &figures[accepted]), (&truth["drafted"], &truth["accepted"]));
        if let Some(histogram) = histogram {
            assert_eq!(sum(&figures[histogram]), truth["steps"]);
        }
    }
}
