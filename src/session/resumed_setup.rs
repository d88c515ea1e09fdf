//! Whether a resumed run still has the set-up that it began with.

use crate::analysis::setup::{self, Difference};
use crate::base::error::{Error, Result};
use crate::dataset::IMAGES_FIELD;
use crate::model::flag_policy::SetupFact;
use crate::model::record::{Gpu, RunInfo};

pub(super) const START_ANEW: &str =
    "Measure the rest in a new run with the same --label; `report` joins the two";
const GPU_FACTS: [SetupFact; 3] = [SetupFact::Gpu, SetupFact::GpuPowerLimit, SetupFact::GpuDriver];
/// What release 0.1.0 stored as the weights of a llama-server router.
const PLACEHOLDER_WEIGHTS: &str = "none";

pub(super) fn check_setup(stored: &RunInfo, now: &RunInfo, has_server_pid: bool) -> Result<()> {
    if stored.dataset.prompts_sha256 != now.dataset.prompts_sha256 {
        let is_same_file = stored.dataset.sha256.is_some() && stored.dataset.sha256 == now.dataset.sha256;
        if is_same_file && stored.tool != now.tool {
            return Err(Error::Input(format!(
                "this version reads {} otherwise than the one that began the run, so the rest would send other requests. \
                 Finish it with that version, or start a new run",
                now.dataset.name
            )));
        }
        if is_same_file && stored.dataset.sent(IMAGES_FIELD) {
            return Err(Error::Input(format!(
                "the images that {} names are not those that the run began with. Put the originals back",
                now.dataset.name
            )));
        }
        return Err(Error::Input(format!(
            "{} does not give the prompts that the run began with. Name the original {} with --dataset",
            now.dataset.name, stored.dataset.name
        )));
    }
    let mut differences = setup::differences(stored, now);
    differences.retain(|difference| difference.fact != Some(SetupFact::Grader));
    if stored.tool != now.tool {
        differences.retain(|difference| !is_newly_known(difference));
    }
    if may_be_same_gpus(stored, now, has_server_pid) {
        differences.retain(|difference| !difference.fact.is_some_and(|fact| GPU_FACTS.contains(&fact)));
    }
    let mut listed: Vec<String> = differences.iter().map(Difference::to_string).collect();
    let tokenization = |run: &RunInfo| {
        run.tokenizer.clone().map(|tokenizer| (tokenizer.source, tokenizer.sha256, tokenizer.added_tokens))
    };
    if tokenization(stored) != tokenization(now) {
        listed.push("the tokenizer or the chat template".to_owned());
    }
    if listed.is_empty() {
        return Ok(());
    }
    Err(Error::Input(format!(
        "cannot resume, because the run began with another set-up: {}. {START_ANEW}",
        listed.join(", ")
    )))
}

/// Whether it is a fact about the server that the build which began the run did not find out.
fn is_newly_known(difference: &Difference) -> bool {
    let stored = difference.first.as_deref();
    match difference.fact {
        Some(SetupFact::Weights) => stored.is_none_or(|weights| weights == PLACEHOLDER_WEIGHTS),
        Some(SetupFact::EngineVersion | SetupFact::ContextLength | SetupFact::Slots) => stored.is_none(),
        _ => false,
    }
}

/// Whether one list of GPUs may only be a narrower choice among the other's.
fn may_be_same_gpus(stored: &RunInfo, now: &RunInfo, has_server_pid: bool) -> bool {
    let had_server_pid = stored.settings.contains_key("server-pid");
    // Another build may not have chosen GPUs by the process.
    let are_chosen_alike = had_server_pid == has_server_pid
        && (!has_server_pid || stored.tool == now.tool)
        && stored.server.excluded_gpus == now.server.excluded_gpus;
    let (before, after) = (&stored.server.gpus, &now.server.gpus);
    !are_chosen_alike && (includes(before, after) || includes(after, before))
}

fn includes(all: &[Gpu], some: &[Gpu]) -> bool {
    let count = |gpus: &[Gpu], like: &Gpu| gpus.iter().filter(|gpu| *gpu == like).count();
    some.iter().all(|gpu| count(some, gpu) <= count(all, gpu))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Tool;
    use crate::testing::planned;

    fn with_gpus(count: usize, name: &str) -> RunInfo {
        let mut run = planned("");
        run.tool = Tool::this();
        run.server.gpus = vec![Gpu { name: name.to_owned(), ..Gpu::default() }; count];
        run
    }

    fn with_pid(mut run: RunInfo) -> RunInfo {
        run.settings.insert("server-pid".into(), 10.into());
        run
    }

    fn by_another_build(run: RunInfo) -> RunInfo {
        RunInfo { tool: Tool::default(), ..run }
    }

    #[test]
    fn gpus_that_are_only_chosen_differently_are_the_same() {
        let (own, busy) = (with_gpus(2, "H100"), with_gpus(3, "H100"));
        check_setup(&with_pid(own.clone()), &busy, false).unwrap();
        check_setup(&with_pid(own.clone()), &with_gpus(0, ""), false).unwrap();
        check_setup(&busy, &own, true).unwrap();
        check_setup(&by_another_build(with_pid(busy.clone())), &own, true).unwrap();

        let mut narrowed = own;
        narrowed.server.excluded_gpus = vec![2];
        check_setup(&by_another_build(busy), &narrowed, false).unwrap();
    }

    #[test]
    fn other_gpus_are_refused() {
        let (two, three) = (with_gpus(2, "H100"), with_gpus(3, "H100"));
        check_setup(&two, &three, false).unwrap_err();
        check_setup(&with_pid(two.clone()), &three, true).unwrap_err();
        check_setup(&with_pid(two), &with_gpus(3, "L4"), false).unwrap_err();
    }

    #[test]
    fn what_another_build_did_not_find_out_is_no_change() {
        let mut router = with_gpus(0, "");
        let mut now = router.clone();
        router.server.model_root = Some("none".into());
        now.server.model_root = Some("m.gguf".into());
        now.server.slots = Some(4);
        now.server.context_length = Some(4096);
        check_setup(&router, &now, false).unwrap_err();

        let mut router = by_another_build(router);
        check_setup(&router, &now, false).unwrap();
        router.server.slots = Some(2);
        check_setup(&router, &now, false).unwrap_err();
    }
}
