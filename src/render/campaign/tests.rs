//! What a page says of several runs, read in its Markdown.

use crate::analysis::{Analysis, like_curves};
use crate::model::plan::{Goal, SoakPlan};
use crate::model::record::RunInfo;
use crate::render::{self, PageOptions};
use crate::testing::{ClosedLoop, analysed, planned};

/// At each point every worker sends 30 requests of 100 tokens in and 20 out, with that point's TTFT and TPOT in ms.
fn measured(flags: &str, times_ms: &[(u64, u64)], change: impl FnOnce(&mut RunInfo)) -> Analysis {
    let mut run = planned(flags);
    run.dataset.name = "chats".into();
    run.server.model = "tiny".into();
    run.server.engine = "vllm".into();
    run.label = "tiny".into();
    change(&mut run);
    let points = run.plan.points.iter().zip(times_ms).map(|(point, &(ttft_ms, tpot_ms))| {
        let workers = point.concurrency().unwrap();
        (ClosedLoop { workers, each: 30, stagger_ms: 0, ttft_ms, tpot_ms, tokens: 20 }.records(), None)
    });
    analysed(&run, points.collect(), Vec::new(), Vec::new())
}

fn sweep(flags: &str, times_ms: &[(u64, u64)]) -> Analysis {
    measured(flags, times_ms, |_| {})
}

fn labelled(label: &str, flags: &str, times_ms: &[(u64, u64)]) -> Analysis {
    measured(flags, times_ms, |run| run.label = label.into())
}

fn soak(label: &str, flags: &str, times_ms: (u64, u64)) -> Analysis {
    measured(flags, &[times_ms], |run| {
        run.label = label.into();
        let plan =
            SoakPlan { window_s: 3.0, max_drift: 0.1, max_outage_s: 60.0, alerts: false, baseline: None };
        run.plan.goal = Goal::Soak(plan);
    })
}

/// Without its escapes.
fn post(runs: Vec<Analysis>) -> String {
    render::markdown(&like_curves(runs), &PageOptions::default()).replace('\\', "")
}

#[track_caller]
fn assert_says(post: &str, sentences: &[&str]) {
    for sentence in sentences {
        assert!(post.contains(sentence), "no {sentence:?} in\n{post}");
    }
}

const FAST: (u64, u64) = (50, 50);

#[test]
fn kinds_of_run_stay_apart_with_or_without_labels() {
    for [of_sweep, of_rounds, of_soak] in [["tiny"; 3], ["sustained", "rounds", "soak"]] {
        let post = post(vec![
            soak(of_soak, "--concurrency 4", (100, 100)),
            labelled(of_rounds, "--concurrency 2 --rounds 1 --num-prompts 60", &[FAST]),
            labelled(of_sweep, "--concurrency 1,2,4", &[FAST; 3]),
        ]);
        let headings: Vec<&str> = post.lines().filter_map(|line| line.strip_prefix("### ")).collect();
        assert_eq!(headings[..4], ["At a glance", "Concurrency sweep", "Fixed rounds", "Soak"]);
        assert!(post.starts_with("## tiny on vllm\n"), "{post}");
        assert_says(
            &post,
            &["output is 40.0 tok/s against 80.0 tok/s (-50.0%)", "| Rounds | 2 |", "| Soak | 4 |"],
        );
        assert!(!post.contains("#2") && !post.contains("mixed_setup"), "{post}");
    }
}

#[test]
fn only_like_runs_of_a_label_share_a_line() {
    let curve_count = |flags: &str, change: fn(&mut RunInfo)| {
        like_curves(vec![sweep("--concurrency 1", &[FAST]), measured(flags, &[FAST], change)]).len()
    };
    assert_eq!(curve_count("--concurrency 2", |_| {}), 1);
    assert_eq!(curve_count("--concurrency 1", |_| {}), 1);
    assert_eq!(curve_count("--concurrency 2", |run| run.server.slots = Some(2)), 1);
    assert_eq!(curve_count("--concurrency 1", |run| run.server.slots = Some(2)), 2);
    assert_eq!(curve_count("--concurrency 2", |run| run.server.engine = "sglang".into()), 2);
    assert_eq!(curve_count("--concurrency 2 --cache keep", |_| {}), 2);
    assert_eq!(curve_count("--concurrency 1", |run| run.set_gpu_count(2)), 2);
    let at = |url: &str| {
        measured("", &[FAST], |run| {
            run.plan.simulate = None;
            run.plan.base_url = url.into();
        })
    };
    assert_eq!(like_curves(vec![at("http://a"), at("http://b"), at("http://a")]).len(), 2);
}

#[test]
fn two_engines_need_no_labels_and_their_crossover_is_named() {
    let flags = "--concurrency 1,2,4,8";
    let post = post(vec![
        sweep(flags, &[FAST, FAST, (100, 100), (200, 200)]),
        measured(flags, &[(100, 100); 4], |run| run.server.engine = "sglang".into()),
    ]);
    assert_says(
        &post,
        &[
            "## tiny (engine vllm) vs tiny (engine sglang)",
            "tiny (engine vllm) leads from concurrency 1 to concurrency 2, by up to 100%; the best are too close to \
             tell at concurrency 4; tiny (engine sglang) leads at concurrency 8, by 100%.",
            "The curves cross between concurrency 2 and concurrency 8.",
        ],
    );
}

#[test]
fn no_lead_is_claimed_over_other_requests() {
    let post = post(vec![labelled("a", "", &[FAST]), labelled("b", "--cache keep", &[(100, 100)])]);
    assert_says(&post, &["a and b are not comparable, since the request parameters differ: cache mode"]);
    assert!(!post.contains("leads"), "{post}");
}

#[test]
fn a_soak_is_not_held_against_another_configuration_or_workload() {
    let rivals =
        || vec![labelled("a", "--concurrency 4", &[FAST]), labelled("b", "--concurrency 4", &[(25, 25)])];
    let with = |soak| post(rivals().into_iter().chain([soak]).collect());
    assert_says(&with(soak("b", "--concurrency 4", FAST)), &["80.0 tok/s against 160 tok/s"]);
    for other in [soak("c", "--concurrency 4", FAST), soak("a", "--concurrency 4 --max-tokens 9", FAST)] {
        assert_says(&with(other), &["No one sweep here has this server and workload at concurrency 4"]);
    }
}

#[test]
fn the_takeaway_has_the_tail_the_highest_load_within_the_slos_and_the_miss() {
    let flags = "--concurrency 1,2,4,8 --slo ttft_p95<=2s --price-per-hour 3.6USD --gpus 2";
    let post = post(vec![measured(flags, &[FAST, FAST, FAST, (6000, 50)], |run| {
        run.set_price(&"3.6USD".parse().unwrap());
        run.set_gpu_count(2);
    })]);
    assert_says(
        &post,
        &[
            "Output rises 4.0x, from 20.0 tok/s at concurrency 1 to 80.0 tok/s at concurrency 4, and is 23.0 tok/s at \
             concurrency 8. TTFT p95 goes from 50.0 ms to 6.00 s",
            "The highest load within the SLOs is concurrency 4, with 80.0 tok/s (40.0 tok/s per GPU and a cost of 12.50 USD per \
             million output tokens). Concurrency 8 missed ttft_p95<=2s (6.00 s) by 4.00 s.",
            "| One request | 20.0 | 50.0 ms |",
            "| Best within the SLOs, concurrency 4 | 80.0 |",
            "| Sweep | 4 | 80.0 | 40.0 | 12.50 | 2.08 | met |",
        ],
    );
}

#[test]
fn a_load_is_within_the_slos_only_if_every_repeat_is() {
    let flags = "--concurrency 1,2 --repeats 2 --slo ttft_p95<=60ms";
    assert_says(
        &post(vec![sweep(flags, &[FAST, FAST, FAST, (70, 50)])]),
        &[
            "The highest load within the SLOs is concurrency 1",
            "Concurrency 2 missed the SLOs in 1 of 2 repeats",
        ],
    );
    assert_says(
        &post(vec![sweep("--concurrency 1,2 --slo ttft_p95<=60ms", &[(70, 50), FAST])]),
        &[
            "within the SLOs is concurrency 2",
            "But concurrency 1 missed ttft_p95<=60ms (70.0 ms) by 10.0 ms.",
        ],
    );
    assert_says(
        &post(vec![sweep("--concurrency 1,2 --slo ttft_p95<=10ms", &[FAST; 2])]),
        &["No measured load met the SLOs.", "| No concurrency is known to meet the SLOs | - |"],
    );
}

#[test]
fn a_sweep_names_its_peak_its_knee_and_a_spike() {
    let post = |times_ms| post(vec![sweep("--concurrency 1,2,4", times_ms)]);
    assert_says(
        &post(&[FAST, (250, 250), (250, 250)]),
        &["Output is highest at the lowest load, 20.0 tok/s"],
    );
    assert_says(&post(&[FAST, FAST, (96, 96)]), &["; concurrency 2 already has 96% of the peak."]);
    assert_says(&post(&[FAST, (900, 5), FAST]), &["from 50.0 ms to 50.0 ms (900 ms at concurrency 2)"]);
}

#[test]
fn advice_comes_last_and_the_caveat_stays_with_its_section() {
    let post = post(vec![sweep("--concurrency 8", &[FAST])]);
    let places = [
        "### Concurrency sweep",
        "moved in lockstep",
        "### Every measurement",
        "### Archives",
        "--length-jitter",
    ];
    assert!(places.map(|text| post.find(text).unwrap()).is_sorted(), "{post}");
}

#[test]
fn notes_are_paragraphs_and_lists_and_never_markup() {
    let notes =
        "One\r\nline.\r\n\r\n- a\n  b\n* <c>\n\n# d\n1. e\n2. f\n\nserve \\\n  --tp 2\n\n```\n<g>\n```";
    let options =
        PageOptions { title: Some("[t](u) #".into()), notes: Some(notes.into()), ..PageOptions::default() };
    let post = render::markdown(&like_curves(vec![sweep("", &[FAST])]), &options);
    assert_says(
        &post,
        &[
            "## \\[t\\](u) \\#\n",
            "\nOne line.\n\n- a b\n- \\<c\\>\n\n\\# d\n\n1\\. e\n\n2\\. f\n\n    serve \\\n      --tp 2\n\n    <g>\n",
        ],
    );
}

#[test]
fn labels_that_name_a_workload_or_a_kind_and_twin_soaks_make_no_rivals() {
    let post = post(vec![
        labelled("short", "--concurrency 4", &[FAST]),
        labelled("long", "--concurrency 4 --max-tokens 99", &[FAST]),
        soak("soak", "--concurrency 4", FAST),
        soak("soak", "--concurrency 4", (100, 100)),
    ]);
    assert_says(
        &post,
        &["## tiny on vllm\n", "**Soak, run 2, chats", "the sweep \"short\"", "(0.0%)", "(-50.0%)"],
    );
}

#[test]
fn a_soak_is_held_against_the_run_that_measured_its_load() {
    let tuned =
        |flags, tp: &str| measured(flags, &[FAST], |run| drop(run.meta.insert("tp".into(), tp.into())));
    let mut soak = soak("tiny", "--concurrency 4", FAST);
    soak.summary.run.meta.insert("tp".into(), "1".into());
    let post = post(vec![tuned("--concurrency 1", "1"), tuned("--concurrency 4", "2"), soak]);
    assert_says(&post, &["The two differ in tp (2 against 1)."]);
}

#[test]
fn runs_at_different_prices_are_no_repeats() {
    let priced = |price: &str| measured("", &[FAST], |run| run.set_price(&price.parse().unwrap()));
    let post = post(vec![priced("0.72USD"), priced("72JPY")]);
    assert_says(&post, &["tiny (at 0.72 USD an hour)", "10.00 USD per million", "1000 JPY per million"]);
}

#[test]
fn a_load_that_was_not_judged_is_neither_a_miss_nor_a_pass() {
    let joined =
        post(vec![sweep("--concurrency 1 --slo ttft_p95<=1s", &[FAST]), sweep("--concurrency 4", &[FAST])]);
    assert_says(&joined, &["No SLO was set for concurrency 4."]);
    let repeated = post(vec![sweep("--slo ttft_p95<=1s", &[FAST]), sweep("", &[(2000, 50)])]);
    assert_says(&repeated, &["No SLO was set for concurrency 1 in repeat 2.", "| met, not judged |"]);
    assert!(!repeated.contains("1 met the SLOs"), "{repeated}");
    let cut_short = post(vec![sweep("--concurrency 1,4 --slo ttft_p95<=1s", &[FAST])]);
    assert_says(
        &cut_short,
        &["Concurrency 1 met the SLOs. There is no finished measurement at concurrency 4."],
    );
}

#[test]
fn no_lead_is_claimed_over_replies_of_another_length() {
    let mut brief = labelled("brief", "", &[(100, 100)]);
    brief.summary.points[0].mean_output_tokens = Some(4.0);
    assert_says(
        &post(vec![labelled("a", "", &[FAST]), brief]),
        &["not comparable, since their mean OSL is 20 against 4"],
    );
}

#[test]
fn anonymous_checkpoints_that_end_alike_stay_two_models() {
    let of_model = |mut analysis: Analysis, model: &str| {
        analysis.summary.run.server.model = model.into();
        analysis
    };
    let runs = vec![
        of_model(sweep("", &[FAST]), "/ckpt/bf16/final"),
        of_model(soak("tiny", "", FAST), "/ckpt/fp8/final"),
    ];
    let post = render::markdown(&render::anonymous::curves(like_curves(runs)), &PageOptions::default());
    assert_says(&post, &["Model: final, final#2.", "No one sweep here has this server"]);
    assert!(!post.contains("ckpt"), "{post}");
}

#[test]
fn a_load_that_failed_its_requests_neither_leads_nor_sets_the_cost() {
    let priced = |label: &str, times_ms| {
        measured("--concurrency 1,4", times_ms, |run| {
            run.label = label.into();
            run.set_price(&"3.6".parse().unwrap());
        })
    };
    let mut failing = priced("failing", &[FAST; 2]);
    failing.summary.points[1].requests.failed = 120;
    assert_says(
        &post(vec![priced("sound", &[FAST, (100, 100)]), failing]),
        &[
            "none leads at concurrency 4, where failing has the most but fails requests",
            "At concurrency 4, 50.0% of the requests failed. At concurrency 1 it has a cost of 50.00",
            "| failing: Most output, concurrency 1 |",
        ],
    );
}

#[test]
fn a_forced_length_on_one_side_alone_is_named() {
    let forced = labelled("a", "--input-tokens 100 --ignore-eos", &[FAST]);
    let free = measured("--input-tokens 100", &[FAST], |run| {
        drop(run.plan.request.fields.shift_remove("ignore_eos"))
    });
    assert_says(&post(vec![forced, free]), &["the request parameters differ: forced reply length"]);
}

#[test]
fn a_label_stays_whole_in_the_title() {
    let labelled = |label: &str| measured("", &[FAST], |run| run.label = label.into());
    let post = post(vec![labelled("eager, run twice"), labelled("compiled")]);
    assert_says(&post, &["## eager, run twice vs compiled"]);
}
