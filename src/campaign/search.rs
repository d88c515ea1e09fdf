//! Searches among rates, with a target so lax that only the server's capacity can stop them.

use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use super::trials::{self, Rate, print_heading};
use crate::analysis::stats::{percentile, sorted};
use crate::model::plan::GoalKind;

const PROBES: [&str; 5] = [
    "--max-seconds 10",
    "--num-prompts 30",
    "--num-prompts 100",
    "--max-seconds 60",
    "--max-seconds 60 --arrivals constant",
];

#[test]
fn a_search_never_finds_over_five_percent_more_than_the_capacity() {
    let servers =
        [(Server::default(), ""), (Server::default(), " --concurrency 8"), (Server::with_many_slots(), "")];
    let mut cells = Vec::new();
    for probe in PROBES {
        for (server, cap) in &servers {
            for lengths in [Lengths::Fixed, Lengths::HeavyTailed] {
                cells.push((server, format!("{probe}{cap}"), lengths));
            }
        }
    }
    let mut misses = Vec::new();
    print_heading(&["Probes", "No capacity", "Lowest", "Median", "Highest"]);
    for (server, probes, lengths) in trials::cells(cells) {
        let flags = format!("--input-tokens 256 --max-tokens 32 {probes}");
        let capacity = Planned::new(GoalKind::Sweep, &format!("{flags} --rate 1"), lengths).capacity(server);
        let search =
            Planned::new(GoalKind::Search, &format!("{flags} --rate 2..64 --slo success>=99%"), lengths);
        let mut shares = Vec::new();
        let mut none = Rate::default();
        for seed in 0..trials::count(1) {
            let found = search.with_seed(seed).run(server, seed).analyse().summary.capacity;
            none.add(found.is_none());
            shares.extend(found.map(|found| found.rate.unwrap() / capacity));
        }
        let shares = sorted(shares.into_iter());
        let [lowest, median, highest] = [0.0, 50.0, 100.0].map(|at| 100.0 * percentile(&shares, at).unwrap());
        let name = format!("`{probes}`, {} slots, {lengths:?}", server.slots);
        println!("| {name} | {none} | {lowest:.0}% | {median:.0}% | {highest:.0}% |");
        // A search that found far too little would never be too high either.
        if highest > 105.0 || median < 40.0 || 20 * none.hits > none.trials {
            misses.push(name);
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}
