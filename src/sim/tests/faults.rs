use super::*;

fn always(fault: Fault, engine: Engine) -> Simulator {
    start(Config { faults: vec![(fault, 1.0)], ..instant(engine) })
}

fn answer(fault: Fault, engine: Engine) -> Answer {
    always(fault, engine).post(CHAT, &chat(json!({})))
}

#[test]
fn refusals_have_their_status_and_are_counted_under_their_name() {
    for (fault, name, status) in [
        (Fault::RateLimited, "rate_limited", 429),
        (Fault::ContextOverflow, "context_overflow", 400),
        (Fault::Http4xx, "http_4xx", 400),
        (Fault::Http5xx, "http_5xx", 500),
    ] {
        let simulator = always(fault, Engine::Vllm);
        assert_eq!(simulator.post(CHAT, &chat(json!({}))).status, status);
        let truth = simulator.truth();
        assert_eq!((&truth["faults"], &truth["failed"]), (&json!({name: 1}), &json!(1)));
        assert_eq!(truth["requests"][0]["fault"], name);
    }
}

#[test]
fn broken_streams_break_each_in_its_own_way() {
    let reset = answer(Fault::Reset, Engine::Vllm);
    assert_eq!((reset.status, reset.error), (200, Some(io::ErrorKind::ConnectionReset)));

    let truncated = answer(Fault::Truncated, Engine::Vllm);
    assert!(truncated.whole && !truncated.is_done() && !truncated.text("content").is_empty());
    assert!(truncated.all("/choices/0/finish_reason").is_empty());

    let malformed = answer(Fault::Malformed, Engine::Vllm);
    let event = malformed.body.rsplit("data: ").nth(1).unwrap();
    assert!(serde_json::from_str::<Value>(event).is_err());

    assert_eq!(answer(Fault::Aborted, Engine::Vllm).all("/choices/0/finish_reason"), ["abort"]);
}

#[test]
fn an_error_after_the_200_follows_the_dialect() {
    for (engine, has_event, done, whole) in [
        (Engine::Vllm, true, true, true),
        (Engine::LlamaServer, true, false, true),
        (Engine::Ollama, false, false, true),
        (Engine::Trtllm, false, false, false),
    ] {
        let answer = answer(Fault::StreamError, engine);
        assert!(!answer.text("content").is_empty());
        let seen = (!answer.all("/error/message").is_empty(), answer.is_done(), answer.whole);
        assert_eq!(seen, (has_event, done, whole), "{engine:?}");
    }
}

#[test]
fn harmony_errors_strike_only_chat() {
    let simulator = always(Fault::Harmony, Engine::LlamaServer);
    let error = simulator.post(CHAT, &chat(json!({}))).last("/error/message");
    assert!(error.as_str().unwrap().contains("peg-native"));
    assert!(simulator.post(COMPLETIONS, &completion(json!("Hi"), json!({}))).is_done());
    assert_eq!(simulator.truth()["faults"]["harmony"], 1);
}

#[test]
fn silent_faults_last_until_the_client_leaves() {
    for (fault, has_output) in [(Fault::Timeout, false), (Fault::Stalled, true)] {
        let simulator = always(fault, Engine::Vllm);
        let socket = simulator.send(CHAT, &chat(json!({})));
        simulator.wait_for(
            if has_output { "prompt_tokens" } else { "in_flight" },
            if has_output { 16 } else { 1 },
        );
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let answer = Answer::read(socket);
        assert!(answer.error.is_some() && !answer.is_done());
        assert_eq!((answer.status == 200, !answer.text("content").is_empty()), (has_output, has_output));
        simulator.wait_for("disconnected", 1);
    }
}

#[test]
fn corrupt_replies_end_normally() {
    for (fault, opening, billed) in [
        (Fault::LeakedTokens, "<|channel|> ", 12),
        (Fault::LeakedStripped, "assistantfinal ", 12),
        (Fault::Degenerate, "!!!!!!!!!!!!", 12),
        (Fault::SilentDrop, "", 12),
        (Fault::Empty, "", 1),
    ] {
        let answer = answer(fault, Engine::Vllm);
        let text = answer.text("content");
        assert!(text.starts_with(opening) && text.is_empty() == opening.is_empty(), "{fault:?}: {text}");
        assert_eq!(answer.all("/choices/0/finish_reason"), ["stop"]);
        assert_eq!(answer.last("/usage/completion_tokens"), billed);
    }
}

#[test]
fn the_seed_decides_which_requests_fail_after_the_spared_ones() {
    let statuses = |seed| {
        let faults = vec![(Fault::Http5xx, 0.5)];
        let simulator = start(Config { faults, faults_after: 8, seed, ..instant(Engine::Vllm) });
        (0..24).map(|_| simulator.post(CHAT, &chat(json!({}))).status).collect::<Vec<_>>()
    };
    let first = statuses(1);
    assert_eq!(first[..8], [200; 8]);
    assert_eq!(first, statuses(1));
    assert_ne!(first, statuses(2));
}

#[test]
fn connections_past_the_limit_are_reset() {
    let simulator = start(Config { max_connections: Some(2), ..instant(Engine::Vllm) });
    let (_first, mut second) = (simulator.connect(), simulator.connect());
    // On loopback the reset can arrive before `connect` returns.
    let third = TcpStream::connect(simulator.address).and_then(|mut socket| {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.read(&mut [0])
    });
    assert_eq!(third.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    second.write_all(b"GET /truth HTTP/1.1\r\nconnection: close\r\n\r\n").unwrap();
    assert_eq!(Answer::read(second).json()["connections_reset"], 1);
}
