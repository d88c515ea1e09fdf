//! What is alerted while a soak runs, against its verdict.

use super::*;

fn with_slos(slos: &str) -> RunInfo {
    let mut run = soak_plan();
    run.plan.slos = slos.split(' ').map(|slo| slo.parse().unwrap()).collect();
    run
}

/// When the first alerts came, and each one's metric, target or kind.
fn alerted(run: &RunInfo, mut records: Vec<Record>, more_events: &[Event]) -> Option<(u64, Vec<String>)> {
    let point = &run.plan.points[0].id;
    records.sort_by_key(|record| record.end_us);
    records.iter_mut().for_each(|record| record.point.clone_from(point));
    let started = Event::PointStarted { point: point.clone(), attempt: 1, at_us: 0 };
    let (at_s, alerts) = first_alerts(run, &[&[started], more_events].concat(), &records)?;
    Some((at_s, alerts.into_iter().map(|alert| alert.figure.unwrap_or(alert.kind)).collect()))
}

#[test]
fn a_count_alerts_when_it_passes_its_limit_and_only_for_its_own_kind() {
    // One request in each window.
    let records =
        load(LENGTH_MS, |record, at_s| if at_s % 15.0 == 5.0 { failed("http_5xx", record) } else { record });
    assert_eq!(alerted(&with_slos("harmony<=0 failed<=100"), records.clone(), &[]), None);
    let run = with_slos("failed<=4");
    assert_eq!(alerted(&run, records.clone(), &[]), Some((75, vec!["failed<=4".to_owned()])));
    let soak = sweep(&run, vec![(records, Some(LENGTH_MS))]).soak.unwrap();
    assert_eq!(incidents(&soak), [("failed<=4", 60)]);
}

#[test]
fn a_percentile_alerts_only_once_the_rest_of_the_soak_cannot_make_it_good() {
    let run = with_slos("ttft_p80<=150ms");
    let slow_until = |until_s: f64| {
        load(LENGTH_MS, |mut record, at_s| {
            if at_s < until_s {
                record.chunk_after_us[0] = 190_000;
            }
            record
        })
    };
    // Three windows in a row miss it, and the whole soak does not.
    assert_eq!(alerted(&run, slow_until(50.0), &[]), None);
    assert_eq!(sweep(&run, vec![(slow_until(50.0), Some(LENGTH_MS))]).soak.unwrap().troubles, []);
    assert_eq!(alerted(&run, slow_until(300.0), &[]).unwrap().0, 75);
}

#[test]
fn a_drift_alerts_while_the_soak_runs() {
    let records = load(LENGTH_MS, |record, at_s| at_speed(if at_s < 150.0 { 1.0 } else { 0.8 }, record));
    let (at_s, figures) = alerted(&soak_plan(), records, &[]).unwrap();
    assert!((180..=210).contains(&at_s), "{at_s}");
    assert!(figures.contains(&"output_tokens_per_s".to_owned()), "{figures:?}");
}

#[test]
fn a_pause_of_the_client_fails_no_server_and_passes_none() {
    let paused_for = |pause_ms: u64| {
        let records = load(LENGTH_MS, |mut record, at_s| {
            if (100.0..101.0).contains(&at_s) {
                record.chunk_after_us.iter_mut().for_each(|after_us| *after_us += pause_ms * 1000);
                record.end_us += pause_ms * 1000;
            }
            record
        });
        let to_us = 100_800_000 + pause_ms * 1000;
        (records, Event::ClientPaused { point: "out256-c4".into(), attempt: 1, from_us: 100_800_000, to_us })
    };
    let run = with_slos("ttft_max<=1s itl_p99<=1s");
    let judged = |run: &RunInfo, records, events| {
        sweep_with(run, vec![(records, Some(LENGTH_MS))], events, Vec::new())
    };

    let (records, pause) = paused_for(20_000);
    assert_eq!(alerted(&run, records.clone(), std::slice::from_ref(&pause)), None);
    let summary = judged(&run, records.clone(), vec![pause]);
    assert!(message(&summary.points[0], "client_paused").unwrap().contains("20.0 s in all, first at 1:41"));
    assert!(summary.soak.unwrap().reason.unwrap().contains("stood still"));
    // Without the pause, the same records are the server's doing.
    assert_eq!(judged(&run, records, Vec::new()).soak.unwrap().verdict, SoakVerdict::Fail);

    let (records, pause) = paused_for(2000);
    let reason = judged(&run, records.clone(), vec![pause.clone()]).soak.unwrap().reason.unwrap();
    assert!(reason.starts_with("it missed ttft_max<=1s (2.10 s), but this machine"), "{reason}");
    assert_eq!(judged(&soak_plan(), records, vec![pause]).soak.unwrap().verdict, SoakVerdict::Pass);
}

#[test]
fn a_slow_start_of_a_closed_loop_does_not_spend_the_error_budget() {
    // Twelve slow requests are all of the first window's, and under 1% of the whole soak's.
    let records = load(LENGTH_MS, |record, at_s| at_speed(if at_s < 15.0 { 0.2 } else { 2.0 }, record));
    let run = with_slos("e2e_p99<=2s");
    assert_eq!(alerted(&run, records.clone(), &[]), None);
    assert!(sweep(&run, vec![(records, Some(LENGTH_MS))]).points[0].slo.as_ref().unwrap().met);
}
