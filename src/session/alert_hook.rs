//! Announces a soak's incidents as they start: in a line, and through the `--on-alert` command.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::analysis::Incident;
use crate::base::notes::Notes;
use crate::base::text::printable;
use crate::base::units::moment;
use crate::model::record::RunInfo;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct AlertHook {
    command: Option<String>,
    label: String,
    model: String,
    base_url: String,
    /// The run's folder, and its archive once it is sealed.
    run_path: String,
    running: Vec<RunningCommand>,
}

struct RunningCommand {
    child: Child,
    started: Instant,
}

impl AlertHook {
    pub fn new(command: Option<String>, run: &RunInfo, folder: &Path) -> Self {
        Self {
            command,
            label: run.label.clone(),
            model: run.server.model.clone(),
            base_url: run.plan.base_url.clone(),
            run_path: folder.display().to_string(),
            running: Vec::new(),
        }
    }

    pub fn set_run_path(&mut self, path: &Path) {
        self.run_path = path.display().to_string();
    }

    pub fn raise(&mut self, incident: &Incident, notes: &mut dyn Notes) {
        let since =
            incident.began_s.map(|began_s| format!(", since {}", moment(began_s))).unwrap_or_default();
        notes.note(&format!("ALERT ({}{since}): {}", incident.kind, incident.message));
        let Some(command) = &self.command else { return };
        let spawned = Command::new("sh")
            .args(["-c", command])
            .envs(self.environment(incident))
            .stdin(Stdio::null())
            // Standard output is reserved for the run's result.
            .stdout(std::io::stderr())
            .spawn();
        match spawned {
            Ok(child) => self.running.push(RunningCommand { child, started: Instant::now() }),
            Err(error) => notes.note(&format!("Cannot start the --on-alert command: {error}")),
        }
    }

    /// The details go into variables and never into the command's text, since a server's words are among them.
    fn environment(&self, incident: &Incident) -> [(String, String); 8] {
        let began_s = incident.began_s.map(|began_s| format!("{began_s:.1}")).unwrap_or_default();
        let variables: [(&str, &str); 8] = [
            ("KIND", &incident.kind),
            ("FIGURE", incident.figure.as_deref().unwrap_or_default()),
            ("MESSAGE", &incident.message),
            ("BEGAN_S", &began_s),
            ("LABEL", &self.label),
            ("MODEL", &self.model),
            ("BASE_URL", &self.base_url),
            ("PATH", &self.run_path),
        ];
        variables.map(|(name, value)| (format!("BENCH_SERVING_ALERT_{name}"), printable(value)))
    }

    /// Reports the commands that have failed, and kills those that hang.
    pub fn reap(&mut self, notes: &mut dyn Notes) {
        for mut command in std::mem::take(&mut self.running) {
            match command.child.try_wait() {
                Ok(None) if command.started.elapsed() < COMMAND_TIMEOUT => self.running.push(command),
                Ok(Some(status)) if status.success() => {}
                Ok(Some(status)) => notes.note(&format!("The --on-alert command failed ({status}).")),
                Ok(None) | Err(_) => {
                    let _ = command.child.kill().and_then(|()| command.child.wait());
                    let timeout_s = COMMAND_TIMEOUT.as_secs();
                    notes.note(&format!("The --on-alert command was ended after {timeout_s} s."));
                }
            }
        }
    }

    /// Returns once every command has ended or been killed.
    pub fn wait(mut self, notes: &mut dyn Notes) {
        while !self.running.is_empty() {
            std::thread::sleep(POLL_INTERVAL);
            self.reap(notes);
        }
    }
}
