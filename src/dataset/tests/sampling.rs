use serde_json::json;

use super::*;

const SHUFFLED: Selection = Selection { sampling: Sampling::Shuffled, seed: 42, ..ALL };
const VLLM: Selection = Selection { sampling: Sampling::Vllm, ..ALL };

fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// One conversation a line, with ids from 0 and turns of the given numbers of words.
fn conversations(lengths: impl IntoIterator<Item = Vec<usize>>) -> String {
    let turn = |words: &usize| json!({"from": "gpt", "value": "w ".repeat(*words)});
    let row = |(id, turns): (usize, Vec<_>)| json!({"id": id, "conversations": Vec::from_iter(turns.iter().map(turn))});
    lengths.into_iter().enumerate().map(|entry| format!("{}\n", row(entry))).collect()
}

#[test]
fn in_order_stops_reading_at_the_limit() {
    let dataset =
        select(r#"[{"prompt": "a"}, {}, {"prompt": "b"}, {"prom"#, &Selection { limit: 2, ..ALL }).unwrap();
    assert_eq!((texts(&dataset), dataset.rows_read, dataset.read_to_end), (vec!["a", "b"], 3, false));
}

#[test]
fn a_shuffle_is_the_same_everywhere_and_whatever_the_limit() {
    let golden = ["20", "6", "18", "16", "10", "5", "7", "3"];
    for limit in 1..=golden.len() {
        let dataset = select(numbers(20), &Selection { limit, ..SHUFFLED }).unwrap();
        assert_eq!(
            (texts(&dataset), dataset.rows_read, dataset.read_to_end),
            (golden[..limit].to_vec(), 20, true)
        );
    }
    let whole = select(numbers(20), &SHUFFLED).unwrap();
    assert_eq!((&texts(&whole)[..8], whole.prompts.len()), (&golden[..], 20));
    assert_ne!(select(numbers(20), &Selection { seed: 43, ..SHUFFLED }).unwrap().prompts, whole.prompts);
}

#[test]
fn the_memory_cap_shortens_a_sample_without_changing_it() {
    let lengths = (0..200).map(|row| vec![4 + row * 37 % 900, 4]);
    let (_file, source) = saved(conversations(lengths).replace("gpt", "human"));
    let samplers: [&dyn Fn(usize) -> Result<Dataset>; 3] = [
        &|cap| sample::in_order(&source, &ALL, cap),
        &|cap| sample::shuffled(&source, &SHUFFLED, cap),
        &|cap| vllm::sample(&source, &VLLM, cap, &mut count_words),
    ];
    for sampler in samplers {
        let (whole, capped) = (sampler(usize::MAX).unwrap(), sampler(20_000).unwrap());
        let weight_of = |count: usize| whole.prompts[..count].iter().map(sample::weight).sum::<usize>();
        let kept = capped.prompts.len();
        assert_eq!(capped.prompts, whole.prompts[..kept]);
        assert!(weight_of(kept) <= 20_000 && weight_of(kept + 1) > 20_000);
        assert!(whole.read_to_end && !capped.read_to_end);
    }
}

/// The expected values are from CPython 3.11: `random.seed(seed); random.shuffle(list(range(count)))`.
#[test]
fn the_vllm_shuffle_is_pythons() {
    for (seed, order) in [
        (0, ["7", "8", "1", "5", "3", "4", "2", "0", "9", "6"]),
        (42, ["7", "3", "2", "8", "5", "6", "9", "4", "0", "1"]),
        ((1 << 40) + 7, ["0", "5", "2", "3", "6", "1", "8", "4", "7", "9"]),
    ] {
        let dataset = select(conversations(vec![vec![4, 4]; 10]), &Selection { seed, ..VLLM }).unwrap();
        assert_eq!(ids(&dataset), order);
    }
    let ranks = vllm::python_ranks(94_145, 0);
    assert_eq!([35774, 9897, 49889, 90736, 23354].map(|item| ranks[item]), [0, 1, 2, 3, 4]);
}

#[test]
fn vllm_sampling_reads_again_when_few_conversations_pass() {
    let file = conversations((0..1000).map(|row| vec![if row % 100 == 0 { 4 } else { 1 }, 4]));
    let dataset = select(file, &Selection { seed: 3, limit: 8, ..VLLM }).unwrap();
    assert_eq!(ids(&dataset), ["500", "100", "0", "200", "400", "900", "700", "800"]);
}

#[test]
fn vllm_sampling_applies_its_length_rules() {
    let turns = [&[9][..], &[3, 9], &[4, 4], &[9, 3], &[1025, 9], &[1024, 1024], &[1024, 1025]];
    let file = conversations(turns.map(<[usize]>::to_vec));
    let picked = |output_overridden| {
        let dataset = select(&file, &Selection { output_overridden, ..VLLM }).unwrap();
        let mut picked: Vec<_> =
            dataset.prompts.iter().map(|it| (it.id.parse().unwrap(), it.reply_tokens)).collect();
        picked.sort();
        (picked, dataset.skipped.len())
    };
    assert_eq!(picked(false), (vec![(2, Some(4)), (5, Some(1024))], 5));
    assert_eq!(picked(true), (vec![(2, None), (3, None), (5, None), (6, None)], 3));
}

#[test]
fn vllm_sampling_says_why_it_has_nothing() {
    assert_refused(select("Hello\n", &VLLM), "needs ShareGPT conversations");
    assert_refused(select(conversations([vec![1, 9]]), &VLLM), "minimum of 4 tokens");
}
