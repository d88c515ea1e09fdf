//! The HTML page.

use super::*;
use crate::report;

#[test]
fn a_label_stays_text() {
    let run = RunInfo { label: "<img src=x>".into(), ..planned("") };
    let analysis = analysed(&run, vec![(closed_loop(1, 5, 0, 50, 10, 20), None)], Vec::new(), Vec::new());
    assert!(report::html(&[analysis.into()]).contains("&lt;img src=x&gt;"));
}
