//! This machine was too busy to time the run.

use super::{FindingDraft, PointContext, percent};
use crate::analysis::PointSummary;

/// The event loop's lag at p99 that counts when there is no TTFT to compare it with.
const MIN_LAG_WITHOUT_TTFT_MS: f64 = 100.0;
const MIN_IDLE_SHARE: f64 = 0.05;
const MIN_SEND_DELAY_MS: f64 = 0.5;
const MIN_SATURATED_SHARE: f64 = 0.9;

/// One sign that the client was the bottleneck.
struct LagSymptom {
    weight: f64,
    description: String,
}

/// A statistic of the event loop's lag, beside a latency that it would distort.
struct LagCheck {
    lag_ms: f64,
    lag_name: &'static str,
    /// Keeps the ordinary jitter of a shared machine from counting against a very fast server.
    min_lag_ms: f64,
    latency_ms: f64,
    latency_name: &'static str,
    /// The share of the latency from which the lag matters.
    min_share: f64,
}

pub(super) fn client_lag(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    if let Some(held_back_s) = point.significant_hold_s() {
        let message = format!(
            "This machine could not record requests as fast as they ended, so it held back the load for \
             {held_back_s:.1} of {:.1} s.",
            point.duration_s?
        );
        let advice = "Give the client more cores, or have the server report usage.";
        return Some(FindingDraft::warning(1.0, message, advice));
    }
    let symptom =
        event_loop_lag(point).or_else(|| idle_workers(point)).or_else(|| saturated_thread(point))?;
    let message = format!("This machine was too busy to time the run: {}.", symptom.description);
    let advice = "Run the client on cores of its own, with more --threads, or at a lower load. \
                  `bench-serving calibrate` finds the load that this machine can time.";
    Some(FindingDraft::warning(symptom.weight, message, advice))
}

fn event_loop_lag(point: &PointSummary) -> Option<LagSymptom> {
    let lag = point.client.loop_lag_ms?;
    let Some(ttft) = point.latencies.ttft_ms else {
        if lag.p99 < MIN_LAG_WITHOUT_TTFT_MS {
            return None;
        }
        return Some(LagSymptom {
            weight: 1.0,
            description: format!("it reacted {:.0} ms late at p99", lag.p99),
        });
    };
    let mean_against_ttft = LagCheck {
        lag_ms: lag.mean,
        lag_name: "on average",
        min_lag_ms: 2.0,
        latency_ms: ttft.p50,
        latency_name: "TTFT p50",
        min_share: 0.05,
    };
    let tail_against_ttft = LagCheck {
        lag_ms: lag.p99,
        lag_name: "at p99",
        min_lag_ms: 20.0,
        latency_ms: ttft.p99,
        latency_name: "TTFT p99",
        min_share: 0.25,
    };
    let tail_against_itl = LagCheck {
        latency_ms: point.chunk_gap_ms.map_or(f64::INFINITY, |itl| itl.p99),
        latency_name: "chunk gap p99",
        min_share: 0.5,
        ..tail_against_ttft
    };
    let LagCheck { lag_ms, lag_name, latency_ms, latency_name, .. } =
        [mean_against_ttft, tail_against_ttft, tail_against_itl]
            .into_iter()
            .find(|check| check.lag_ms >= (check.min_share * check.latency_ms).max(check.min_lag_ms))?;
    Some(LagSymptom {
        weight: lag_ms / latency_ms,
        description: format!(
            "it reacted {lag_ms:.1} ms late {lag_name}, beside a {latency_name} of {latency_ms:.1} ms"
        ),
    })
}

fn idle_workers(point: &PointSummary) -> Option<LagSymptom> {
    let delay_ms = point.client.send_delay_ms?.mean;
    let e2e_ms = point.latencies.e2e_ms?.mean;
    let idle_share = delay_ms / (delay_ms + e2e_ms);
    if delay_ms < MIN_SEND_DELAY_MS || idle_share < MIN_IDLE_SHARE {
        return None;
    }
    let description = format!(
        "workers took {delay_ms:.1} ms to send their next request, so they offered {} less load",
        percent(idle_share)
    );
    Some(LagSymptom { weight: idle_share, description })
}

fn saturated_thread(point: &PointSummary) -> Option<LagSymptom> {
    let busy_share = point.client.busiest_thread_share.filter(|&share| share >= MIN_SATURATED_SHARE)?;
    let description = format!("one of its threads was busy {} of the time", percent(busy_share.min(1.0)));
    Some(LagSymptom { weight: busy_share, description })
}

#[cfg(test)]
mod tests {
    use crate::model::record::{ClientStats, Event, Record};
    use crate::testing::{ClosedLoop, OkRequest, codes, figures, planned, sweep_with};

    #[test]
    fn a_load_that_waited_for_the_recorder_says_so() {
        let held_back = |held_back_us| {
            let stats = ClientStats { held_back_us: Some(held_back_us), ..Default::default() };
            let event = Event::ClientStats { point: "out256-c1".into(), attempt: 1, stats };
            let load =
                ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 100, tpot_ms: 100, tokens: 10 };
            let summary = sweep_with(&planned(""), vec![(load.records(), None)], vec![event], Vec::new());
            crate::testing::message(&summary.points[0], "client_lag").map(str::to_owned)
        };
        assert!(held_back(4_000_000).unwrap().contains("held back the load for 4.0 of 10.0 s"));
        assert_eq!(held_back(100_000), None);
    }

    #[derive(Clone, Copy)]
    struct LagCase {
        ttft_ms: u64,
        lag_mean_us: u64,
        lag_p99_us: u64,
        cpu_percent: u64,
    }

    fn has_client_lag(LagCase { ttft_ms, lag_mean_us, lag_p99_us, cpu_percent }: LagCase) -> bool {
        let stats = ClientStats {
            watched_us: 100,
            lag_samples: 500,
            lag_mean_us,
            lag_p99_us,
            thread_cpu_us: vec![0, cpu_percent],
            ..Default::default()
        };
        let event = Event::ClientStats { point: "out256-c1".into(), attempt: 1, stats };
        let load = ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms, tpot_ms: 10, tokens: 10 };
        let summary = sweep_with(&planned(""), vec![(load.records(), None)], vec![event], Vec::new());
        codes(&summary.points[0]) == ["client_lag"]
    }

    #[test]
    fn the_clients_own_delay_matters_only_beside_what_it_measured() {
        let high_mean = LagCase { ttft_ms: 50, lag_mean_us: 5000, lag_p99_us: 9000, cpu_percent: 50 };
        assert!(has_client_lag(high_mean));
        assert!(!has_client_lag(LagCase { ttft_ms: 500, ..high_mean }));
        assert!(!has_client_lag(LagCase { ttft_ms: 5, lag_mean_us: 300, lag_p99_us: 4000, cpu_percent: 50 }));

        let high_tail = LagCase { ttft_ms: 50, lag_mean_us: 500, lag_p99_us: 30_000, cpu_percent: 50 };
        assert!(has_client_lag(high_tail));
        assert!(!has_client_lag(LagCase { lag_p99_us: 15_000, ..high_tail }));
        // However long TTFT is, this much lag ruins an ITL of 10 ms.
        assert!(has_client_lag(LagCase { ttft_ms: 5000, ..high_tail }));

        let saturated = LagCase { ttft_ms: 50, lag_mean_us: 100, lag_p99_us: 200, cpu_percent: 95 };
        assert!(has_client_lag(saturated));
        assert!(!has_client_lag(LagCase { cpu_percent: 80, ..saturated }));
    }

    #[test]
    fn workers_that_are_slow_to_send_again_are_client_lag() {
        let with_pauses = |pause_ms: u64| {
            let request = |index: u64| {
                let sent_ms = 1000 + index * (100 + pause_ms);
                let delay_ms = if index == 0 { 900 } else { pause_ms };
                let record = OkRequest { worker: 0, sent_ms, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record();
                Record { scheduled_us: (sent_ms - delay_ms) * 1000, ..record }
            };
            figures(&planned(""), (0..10).map(request).collect())
        };
        assert_eq!(codes(&with_pauses(10)), ["client_lag"]);

        let quick = with_pauses(1);
        assert_eq!(codes(&quick), [""; 0]);
        assert_eq!(quick.client.first_wave_ms, Some(0.0));
        // A worker's first request follows no other, so its wait is no send delay.
        let send_delay = quick.client.send_delay_ms.unwrap();
        assert_eq!(send_delay.n, 9);
        assert_eq!(send_delay.max, 1.0);
    }
}
