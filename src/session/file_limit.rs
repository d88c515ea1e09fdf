//! Makes sure of enough file descriptors before the run: a shortage halfway would look like a server failure.

use crate::base::error::{Error, Result};
use crate::model::plan::Plan;

/// A guess, since an open loop without a cap has no known need. A later shortage is still reported as the client's.
const OPEN_LOOP_SOCKETS: u32 = 256;
/// For each event loop: those of the load threads, the metrics scrapers and the replicas' control clients.
const FILES_PER_EVENT_LOOP: u64 = 4;
/// For the archive's files, the standard streams and the like.
const SPARE_FILES: u64 = 64;

/// Raises the soft limit to the hard one, and fails if that is too low for the plan.
pub(super) fn raise_for(plan: &Plan) -> Result<()> {
    let of_points = plan.points.iter().map(|point| point.concurrency().unwrap_or(OPEN_LOOP_SOCKETS));
    let connections = of_points.max().unwrap_or(1);
    // The built-in simulator holds the other end of each connection in this process.
    let sockets_per_connection = if plan.simulate.is_some() { 2 } else { 1 };
    let event_loops = u64::from(plan.threads) + (plan.metrics_urls.len() + 2 * plan.replicas.len()) as u64;
    let needed =
        u64::from(connections) * sockets_per_connection + FILES_PER_EVENT_LOOP * event_loops + SPARE_FILES;

    // If the limit cannot be read, the run goes ahead, and a shortage is reported when it comes.
    if let Ok(allowed) = rlimit::increase_nofile_limit(u64::MAX)
        && allowed < needed
    {
        return Err(Error::System(format!(
            "--concurrency {connections} needs {needed} open files, and this shell allows {allowed}. \
             Raise the hard limit: sudo prlimit --pid $$ --nofile={needed}:{needed}, or as root ulimit -n {needed}"
        )));
    }
    // Growing the table of open files stalls the process for milliseconds, so make it grow now.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), needed as i32 - 1);
    Ok(())
}
