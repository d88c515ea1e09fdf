//! Tests that span the samplers or the sources.

use super::test_support::{ALL, SHUFFLED, VLLM, conversations, count_words, saved, texts};
use super::*;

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
        let whole = sampler(usize::MAX).unwrap();
        let capped = sampler(20_000).unwrap();
        let bytes_of =
            |count: usize| whole.prompts[..count].iter().map(Prompt::estimated_bytes).sum::<usize>();
        let kept = capped.prompts.len();
        assert_eq!(capped.prompts, whole.prompts[..kept]);
        assert!(bytes_of(kept) <= 20_000);
        assert!(bytes_of(kept + 1) > 20_000);
        assert!(whole.scan.read_to_end);
        assert!(!capped.scan.read_to_end);
    }
}

#[test]
fn built_in_text_is_read_like_a_file() {
    let dataset =
        load(&DatasetSource::BuiltIn("{\"prompt\": \"Hi\"}\n"), &ALL, &mut |_| unreachable!()).unwrap();
    assert_eq!(texts(&dataset), ["Hi"]);
}
