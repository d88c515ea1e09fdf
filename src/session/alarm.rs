//! Tells of a soak's troubles as they start: in a line, and through `--on-alert`.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::analysis::Incident;
use crate::base::text::printable;
use crate::base::units::moment;
use crate::driver::progress::Observer;
use crate::model::record::RunInfo;

const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Alarm {
    command: Option<String>,
    about_the_run: Vec<(&'static str, String)>,
    /// Each command that has not been seen to end, and when it was started.
    running: Vec<(Child, Instant)>,
}

impl Alarm {
    pub fn new(command: Option<String>, run: &RunInfo, folder: &Path) -> Self {
        let about_the_run = vec![
            ("LABEL", run.label.clone()),
            ("MODEL", run.server.model.clone()),
            ("BASE_URL", run.plan.base_url.clone()),
            ("PATH", folder.display().to_string()),
        ];
        Self { command, about_the_run, running: Vec::new() }
    }

    /// The run is at another place once it is sealed.
    pub fn moved_to(&mut self, path: &Path) {
        self.about_the_run.push(("PATH", path.display().to_string()));
    }

    /// The details go in variables and never into the command, since a server's text is among them.
    pub fn raise(&mut self, trouble: &Incident, observer: &mut dyn Observer) {
        let since = trouble.began_s.map(|began_s| format!(", since {}", moment(began_s))).unwrap_or_default();
        observer.note(&format!("ALERT ({}{since}): {}", trouble.kind, trouble.message));
        let Some(command) = &self.command else { return };
        let details = [
            ("KIND", trouble.kind.clone()),
            ("FIGURE", trouble.figure.clone().unwrap_or_default()),
            ("MESSAGE", trouble.message.clone()),
            ("BEGAN_S", trouble.began_s.map(|began_s| format!("{began_s:.1}")).unwrap_or_default()),
        ];
        let variables = details
            .iter()
            .chain(&self.about_the_run)
            .map(|(name, value)| (format!("BENCH_SERVING_ALERT_{name}"), printable(value)));
        // Standard output is the result's.
        match Command::new("sh")
            .args(["-c", command])
            .envs(variables)
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .spawn()
        {
            Ok(child) => self.running.push((child, Instant::now())),
            Err(error) => observer.note(&format!("Cannot start the --on-alert command: {error}")),
        }
    }

    /// Tells of commands that have failed, and ends those that hang.
    pub fn reap(&mut self, observer: &mut dyn Observer) {
        self.running.retain_mut(|(child, started)| {
            let problem = match child.try_wait() {
                Ok(None) if started.elapsed() < LONGEST_WAIT => return true,
                Ok(Some(status)) if status.success() => return false,
                Ok(Some(status)) => format!("failed ({status})"),
                Ok(None) | Err(_) => {
                    let _ = child.kill().and_then(|()| child.wait());
                    format!("was ended after {} s", LONGEST_WAIT.as_secs())
                }
            };
            observer.note(&format!("The --on-alert command {problem}."));
            false
        });
    }

    pub fn wait(mut self, observer: &mut dyn Observer) {
        while !self.running.is_empty() {
            std::thread::sleep(Duration::from_millis(20));
            self.reap(observer);
        }
    }
}
