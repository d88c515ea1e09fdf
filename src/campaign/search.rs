//! Searches among rates, with a target so lax that only the server's capacity can stop them.

use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use super::trials::{self, Rate, print_heading};
use crate::analysis::stats::{percentile, sorted};
use crate::model::plan::GoalKind;

#[test]
fn a_search_never_finds_over_five_percent_more_than_the_capacity() {
    let server = Server::default();
    let mut misses = Vec::new();
    print_heading(&["Probes", "No capacity", "Lowest", "Median", "Highest"]);
    for probe in ["--max-seconds 10", "--max-seconds 60", "--max-seconds 60 --arrivals constant", "--num-prompts 100"] {
        for cap in ["", "--concurrency 8"] {
            for lengths in [Lengths::Fixed, Lengths::HeavyTailed] {
                let flags = format!("--input-tokens 256 --max-tokens 32 {cap} {probe}");
                let capacity = Planned::new(GoalKind::Sweep, &format!("{flags} --rate 1"), lengths).capacity(&server);
                let search = Planned::new(GoalKind::Search, &format!("{flags} --rate 3..64 --slo success>=99%"), lengths);
                let mut shares = Vec::new();
                let mut none = Rate::default();
                for seed in 0..trials::count(1) {
                    let found = search.with_seed(seed).run(&server, seed).analyse().summary.capacity;
                    none.add(found.is_none());
                    shares.extend(found.map(|found| found.rate.unwrap() / capacity));
                }
                let shares = sorted(shares.into_iter());
                let [lowest, median, highest] = [0.0, 50.0, 100.0].map(|at| 100.0 * percentile(&shares, at).unwrap());
                let name = format!("`{probe} {cap}`, {lengths:?}");
                println!("| {name} | {none} | {lowest:.0}% | {median:.0}% | {highest:.0}% |");
                if highest > 105.0 || !none.is_at_most(0.05) {
                    misses.push(name);
                }
            }
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}
