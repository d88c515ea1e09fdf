//! Proves that a sandbox works and that its limits hold, and names the fix if not.

use std::time::Duration;

use super::{Limits, Program, Sandbox, TestOutcome};

/// Otherwise the real limits, so that the trial fails if this process may not set them.
const LIMITS: Limits = Limits { processes: 2, ..Limits::DEFAULT };

/// No attempt does harm where its limit does not hold.
const ATTEMPTS: &str = "
import mmap, os, time

def is_refused(attempt):
    try:
        attempt()
    except OSError:
        return True
    return False

def start_processes():
    for _ in range(4):
        if os.fork() == 0:
            time.sleep(5)
            os._exit(0)
";

/// What may be wrong, and the tests that rule it out.
const CHECKS: [(&str, &str); 3] = [
    (
        "its files are not read-only but for the scratch folder",
        "assert os.statvfs('/').f_flag & os.statvfs(os.__file__).f_flag & os.ST_RDONLY\nopen('file', 'w')",
    ),
    ("its limit on memory does not hold", "assert is_refused(lambda: mmap.mmap(-1, 2 << 30))"),
    ("its limit on processes does not hold", "assert is_refused(start_processes)"),
];

/// The error is the cause.
pub(super) fn check(sandbox: &Sandbox) -> Result<(), String> {
    let run = |tests: &str, limits| {
        sandbox.run_within(&Program { code: ATTEMPTS.to_owned(), tests: tests.to_owned() }, limits)
    };
    for (fault, tests) in CHECKS {
        if let TestOutcome::Failed(reason) = run(tests, LIMITS)? {
            return Err(format!("{fault} ({reason})"));
        }
    }
    let brief = Limits { cpu_time: Duration::from_millis(20), ..LIMITS };
    if run("while time.process_time() < 5: pass", brief)? != TestOutcome::Failed("timed out".to_owned()) {
        return Err("its limit on time does not hold".to_owned());
    }
    Ok(())
}

/// Words in bubblewrap's errors, and what to do about them.
const FIXES: [(&[&str], &str); 3] = [
    (
        &["uid map", "RTM_NEWADDR", "RTM_NEWLINK"],
        "AppArmor may forbid user namespaces, as on Ubuntu from 23.10. Load its bwrap-userns-restrict profile, \
         or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    (
        &["namespace", "mount proc", "/ slave", "pivot_root"],
        "User namespaces, or mounts in them, are forbidden here. Start a Docker container with `--security-opt \
         seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`; on a \
         host, set the sysctl user.max_user_namespaces above 0, and kernel.unprivileged_userns_clone to 1",
    ),
    (&["Unknown option"], "Install bubblewrap 0.6.1 or later"),
];
const GENERAL_FIX: &str = "Install the system's python3, as with `apt install python3`; or run this command as a \
                           user other than root, without a lowered ulimit";

/// The cause that has a known fix, or else all the `causes` of the failed trials.
pub(super) fn with_fix(causes: &[String]) -> String {
    for cause in causes {
        for (signs, fix) in FIXES {
            if signs.iter().any(|sign| cause.contains(sign)) {
                return format!("its trial failed: {cause}. {fix}");
            }
        }
    }
    format!("its trial failed: {}. {GENERAL_FIX}", causes.join("; "))
}
