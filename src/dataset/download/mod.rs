//! Downloads one file, so that it appears under its name only when it is whole and checked.

mod progress;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, HeaderName, LOCATION, RANGE};
use reqwest::{Client, Response, StatusCode, redirect};
use url::Url;

use self::progress::DownloadProgress;
use crate::base::error::{Error, Result, with_sources};
use crate::base::text::printable;
use crate::base::{digest, runtime, urls};

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

/// Fetches `url` into `to`, and blocks until it is there. It resumes an earlier attempt only if there is a
/// checksum: nothing else would notice the halves of two versions being joined.
pub(super) fn download(url: &str, to: &Path, sha256: Option<&str>, bearer: Option<&str>) -> Result<()> {
    let Some(url) = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
        let problem = "the download address must start with http:// or https://; check HF_ENDPOINT";
        return Err(Error::Input(problem.to_owned()));
    };
    Download { url, bearer, stall_timeout: STALL_TIMEOUT }.save(to, sha256)
}

struct Download<'a> {
    url: Url,
    bearer: Option<&'a str>,
    stall_timeout: Duration,
}

impl Download<'_> {
    fn save(&self, to: &Path, sha256: Option<&str>) -> Result<()> {
        let can_resume = sha256.is_some();
        // Without resuming, a random name lets several processes fetch the same file at once.
        let suffix = if can_resume { "part".to_owned() } else { format!("{:x}.part", rand::random::<u64>()) };
        let mut part = PartialFile::open(to.with_added_extension(suffix))?;
        if let Err(error) = self.fetch_and_check(&mut part, sha256) {
            if !can_resume || part.length == 0 {
                // The download's own error matters more than one from tidying up.
                let _ = fs::remove_file(&part.path);
            }
            return Err(error);
        }
        part.file
            .sync_all()
            .and_then(|()| fs::rename(&part.path, to))
            .map_err(|cause| Error::cannot_write(to, cause))
    }

    fn fetch_and_check(&self, part: &mut PartialFile, sha256: Option<&str>) -> Result<()> {
        loop {
            let resumed = part.length > 0;
            block_on(self.fetch_rest(part))?;
            let Some(expected) = sha256 else { return Ok(()) };
            let found =
                digest::of_path(&part.path).map_err(|cause| Error::cannot_write(&part.path, cause))?;
            if found.eq_ignore_ascii_case(expected) {
                return Ok(());
            }
            // After a resume the damage may be in the earlier bytes, so the download starts again, once.
            part.clear()?;
            if !resumed {
                return Err(self.failed(format!(
                    "its SHA-256 checksum is {found}, not {expected}, so it was discarded; \
                     try again, or without the mirror or proxy"
                )));
            }
        }
    }

    async fn fetch_rest(&self, part: &mut PartialFile) -> Result<()> {
        let mut response = self.follow_redirects(part.length).await?;
        let continues = header(&response, CONTENT_RANGE).starts_with(&format!("bytes {}-", part.length));
        match response.status() {
            StatusCode::OK => part.clear()?,
            StatusCode::PARTIAL_CONTENT if continues => {}
            // The part is already whole, or the server cannot continue it. The checksum tells which.
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if part.length > 0 => {
                return Ok(());
            }
            status => return Err(self.refused(status)),
        }
        let total = response.content_length().map(|rest| rest.saturating_add(part.length));
        let mut progress = DownloadProgress::new(part.length, total);
        while let Some(chunk) = response.chunk().await.map_err(|cause| self.interrupted(cause))? {
            part.append(&chunk)?;
            progress.show(part.length);
        }
        Ok(())
    }

    /// Requests the file from `offset` on. Redirects are followed here, and not by the client, because each
    /// address needs its own choice of proxy and of whether to send the token.
    async fn follow_redirects(&self, offset: u64) -> Result<Response> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client_for(&url)?.get(url.clone());
            if let Some(token) = self.bearer
                && url.origin() == self.url.origin()
            {
                request = request.bearer_auth(token);
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let response = request.send().await.map_err(|cause| self.interrupted(cause))?;
            let location = header(&response, LOCATION);
            if !response.status().is_redirection() || location.is_empty() {
                return Ok(response);
            }
            url = match url.join(location) {
                Ok(next) if next.scheme() == "https" || next.scheme() == url.scheme() => next,
                _ => return Err(self.failed("it redirects to an invalid or less secure address")),
            };
        }
        Err(self.failed(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    fn client_for(&self, url: &Url) -> Result<Client> {
        let builder = Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(self.stall_timeout)
            .read_timeout(self.stall_timeout);
        let builder = if urls::is_loopback(url) { builder.no_proxy() } else { builder };
        builder.build().map_err(|cause| Error::System(self.message(with_sources(&cause))))
    }

    fn refused(&self, status: StatusCode) -> Error {
        let advice = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.bearer.is_some() => {
                "check the name, and that your token (HF_TOKEN, or that of `hf auth login`) is valid and may read it"
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "check the name, and set HF_TOKEN or run `hf auth login` if it is gated"
            }
            StatusCode::NOT_FOUND => "check the name, and HF_ENDPOINT if it is set",
            _ => return self.failed(format!("the server answered {status}; try again later")),
        };
        Error::Input(self.message(format!("the server answered {status}; {advice}")))
    }

    fn interrupted(&self, cause: reqwest::Error) -> Error {
        let cause = if cause.is_timeout() {
            format!("nothing arrived for {}", humantime::format_duration(self.stall_timeout))
        } else {
            with_sources(&cause.without_url())
        };
        self.failed(format!("{cause}; check the connection and run the command again"))
    }

    fn failed(&self, problem: impl AsRef<str>) -> Error {
        Error::Server(self.message(problem))
    }

    /// Leaves out the address's password and query, which may be secret.
    fn message(&self, problem: impl AsRef<str>) -> String {
        let origin = self.url.origin().ascii_serialization();
        printable(&format!("cannot download {origin}{}: {}", self.url.path(), problem.as_ref()))
    }
}

/// Runs `work` on a thread of its own, since a runtime cannot start within the caller's.
fn block_on(work: impl Future<Output = Result<()>> + Send) -> Result<()> {
    let run = || runtime::single_threaded()?.block_on(work);
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn header(response: &Response, name: HeaderName) -> &str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The file that holds what has arrived so far.
struct PartialFile {
    path: PathBuf,
    file: File,
    length: u64,
}

impl PartialFile {
    fn open(path: PathBuf) -> Result<Self> {
        let open = || {
            if let Some(folder) = path.parent() {
                fs::create_dir_all(folder)?;
            }
            let file = File::options().create(true).append(true).open(&path)?;
            // A file system without locks is no reason to give up.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(io::Error::other("another download is writing it; wait for that one"));
            }
            Ok((file.metadata()?.len(), file))
        };
        let (length, file) = open().map_err(|cause| Error::cannot_write(&path, cause))?;
        Ok(Self { path, file, length })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).map_err(|cause| Error::cannot_write(&self.path, cause))
    }

    fn clear(&mut self) -> Result<()> {
        self.length = 0;
        self.file.set_len(0).map_err(|cause| Error::cannot_write(&self.path, cause))
    }
}
