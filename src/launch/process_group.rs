//! A shell command in a process group of its own, and the guard that ends it whatever becomes of this process.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::wait_until;

const GUARD: &str = include_str!("guard.sh");
/// The command names its own group to the guard before it does anything, so there is no moment without a guard.
/// With the trap, the shell outlives the server and collects it, where it would otherwise leave a zombie.
const ANNOUNCE_AND_RUN: &str =
    r#"echo $$ >&0 || exit; exec </dev/null; trap 'exit 143' TERM; eval "shift; $1""#;
/// A shell exits with this plus the number of the signal that ended its command.
const SIGNAL_CODES_FROM: i32 = 128;
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
const STOP_COMMAND_LIMIT: Duration = Duration::from_secs(60);
/// For the guard, with room for a slow machine.
pub(super) const STOP_LIMIT: Duration = GRACE.saturating_add(STOP_COMMAND_LIMIT).saturating_mul(2);

pub(super) struct ProcessGroup {
    leader: Child,
    guard: Child,
    /// Closing it is what tells the guard to act.
    to_guard: PipeWriter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Code(i32),
    Signal(i32),
}

impl ProcessGroup {
    /// The guard keeps `lock` open until it has done its work.
    pub fn start(command: &str, stop: Option<&str>, log: &File, lock: Option<File>) -> io::Result<Self> {
        let (from_parent, to_guard) = io::pipe()?;
        // In a group of its own too, where a signal to ours does not reach it.
        let guard = Command::new("sh")
            .args(["-c", GUARD])
            .env("STOP_COMMAND", stop.unwrap_or_default())
            .env("GRACE_SECONDS", GRACE.as_secs().to_string())
            .env("STOP_SECONDS", STOP_COMMAND_LIMIT.as_secs().to_string())
            .stdin(from_parent)
            .stdout(lock.map_or_else(Stdio::null, Stdio::from))
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()?;
        let leader = Command::new("sh")
            .args(["-c", ANNOUNCE_AND_RUN, "sh", command])
            // Python would hold back what it prints to a file, and lose it in a crash.
            .env("PYTHONUNBUFFERED", "1")
            .stdin(to_guard.try_clone()?)
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()?;
        Ok(Self { leader, guard, to_guard })
    }

    pub fn pid(&self) -> u32 {
        self.leader.id()
    }

    /// How the command ended, if it has. It stays a zombie, so that no other process can take the group's id.
    pub fn ending(&self) -> Option<Ending> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.leader)), options).ok()??;
        match status.exit_status() {
            Some(code) if (1..=libc::SIGTERM).contains(&(code - SIGNAL_CODES_FROM)) => {
                Some(Ending::Signal(code - SIGNAL_CODES_FROM))
            }
            Some(code) => Some(Ending::Code(code)),
            None => status.terminating_signal().map(Ending::Signal),
        }
    }

    /// An error says what became of the stop command.
    pub fn stop(self) -> Result<(), String> {
        let Self { mut leader, mut guard, to_guard } = self;
        // A guard that someone has killed leaves the group to us.
        if guard.try_wait().is_ok_and(|status| status.is_some()) {
            let _ = kill_process_group(Pid::from_child(&leader), Signal::KILL);
            let _ = leader.wait();
            return Err("was not run, since the process that runs it had been killed".to_owned());
        }
        drop(to_guard);
        let has_ended = wait_until(STOP_LIMIT, || {
            let _ = leader.try_wait();
            !matches!(guard.try_wait(), Ok(None))
        });
        if !has_ended {
            let _ = kill_process_group(Pid::from_child(&guard), Signal::KILL);
        }
        wait_until(GRACE, || !matches!(leader.try_wait(), Ok(None)));
        match guard.wait() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) if status.code().is_some() => Err(format!("failed ({status})")),
            _ => Err(format!("was ended after {} s", STOP_COMMAND_LIMIT.as_secs())),
        }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Code(code) => write!(formatter, "exited with code {code}"),
            Self::Signal(libc::SIGKILL) => {
                write!(formatter, "was killed by SIGKILL, as happens when memory runs out")
            }
            Self::Signal(signal) => write!(formatter, "was ended by signal {signal}"),
        }
    }
}
