//! HTTP with the Factory: time limits, redirects, and which failures are worth another try.
//!
//! A redirect's target is presigned, so neither its URL nor its error page is ever shown.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use milner_cli::progress;
use milner_model::{Boot, Code, Error, Result};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode};
use tokio::time::timeout;

use crate::cache;
use crate::sink::Sink;

/// Long enough for a lookup to fall back on a second name server.
const CONNECT: Duration = Duration::from_secs(7);
const SMALL_ANSWER: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_secs(30);
const RETRIES: usize = 5;
const REDIRECTS: usize = 10;
/// The Factory repeats a schematic in its answer, and one can embed a whole machine config.
const LARGEST_TEXT: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Connection(String),
    #[error("{0}")]
    Dropped(String),
    #[error("no answer in {0:?}")]
    Silence(Duration),
    #[error("{status}{}", if .text.is_empty() { String::new() } else { format!(": {}", .text) })]
    Status { status: StatusCode, text: String },
    #[error("the host it redirects to answered {0}")]
    Redirected(StatusCode),
    #[error("{0}")]
    BadRedirect(String),
    #[error("the download was cut short after {got} bytes: {why}")]
    Cut { got: u64, why: String },
    #[error("the answer is too large")]
    TooLarge,
    #[error("{0}")]
    Compression(io::Error),
    #[error(transparent)]
    Local(Error),
}

impl Trouble {
    /// The status that the Factory itself answered with, and its text.
    pub fn status(&self) -> Option<(u16, &str)> {
        match self {
            Self::Status { status, text } => Some((status.as_u16(), text)),
            _ => None,
        }
    }
}

impl From<reqwest::Error> for Trouble {
    fn from(error: reqwest::Error) -> Self {
        match error {
            _ if error.is_timeout() => Self::Silence(CONNECT),
            _ if error.is_redirect() || error.is_builder() => Self::BadRedirect(root_cause(error)),
            _ if error.is_connect() => Self::Connection(root_cause(error)),
            _ => Self::Dropped(root_cause(error)),
        }
    }
}

fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}

pub struct Received {
    /// The server stated a length to hold it to.
    pub length_checked: bool,
    /// Of the bytes that came, if they were decompressed.
    pub compressed_sha256: Option<String>,
}

pub struct Http {
    client: Client,
    /// The longest that any one wait may take.
    pub timeout: Duration,
    answered: Cell<bool>,
}

impl Http {
    pub fn new(extra_roots: Vec<Certificate>, timeout: Duration) -> Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("milner/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT)
            .tls_certs_merge(extra_roots)
            .referer(false)
            .redirect(Policy::custom(follow))
            .build()
            .map_err(|cause| {
                Error::failed(
                    Code::Tls,
                    format!("cannot set up HTTPS: {}", root_cause(cause)),
                    "install the ca-certificates package",
                )
            })?;
        Ok(Self {
            client,
            timeout,
            answered: Cell::new(false),
        })
    }

    /// The body of a request that needs no build.
    pub async fn text(
        &self,
        request: impl Fn(&Client) -> RequestBuilder,
    ) -> Result<String, Trouble> {
        let limit = SMALL_ANSWER.min(self.timeout);
        let fetch = async || read_text(self.send(request(&self.client)).await?).await;
        self.retry(async || within(limit, fetch()).await).await
    }

    /// What the Factory holds against building an asset. It says so before it starts, so silence is no objection.
    pub async fn objection(&self, url: &str) -> Option<Trouble> {
        let limit = SMALL_ANSWER.min(self.timeout);
        let answer = timeout(limit, self.send(self.client.get(url))).await;
        answer.ok()?.err()
    }

    /// Each try starts afresh from `url`: the Factory ignores Range, and its redirects expire.
    pub async fn download(
        &self,
        url: &str,
        path: &Path,
        boot: Boot,
        label: &str,
    ) -> Result<Received, Trouble> {
        self.retry(async || {
            let response = within(self.timeout, self.built(url, boot)).await?;
            self.save(response, path, boot, label).await
        })
        .await
    }

    /// The Factory sends no header until it has built the asset.
    async fn built(&self, url: &str, boot: Boot) -> Result<Response, Trouble> {
        let mut answer = std::pin::pin!(self.send(self.client.get(url)));
        if let Ok(answer) = timeout(Duration::from_secs(2), &mut answer).await {
            return answer;
        }
        progress::say(format_args!(
            "waiting for the Factory to build the {}, which can take minutes the first time",
            boot.noun()
        ));
        answer.await
    }

    async fn save(
        &self,
        mut response: Response,
        path: &Path,
        boot: Boot,
        label: &str,
    ) -> Result<Received, Trouble> {
        let trouble = |cause: io::Error| match cause.raw_os_error() {
            None if boot == Boot::Disk => Trouble::Compression(cause),
            _ => Trouble::Local(cache::unwritable(path, &cause)),
        };
        let mut sink = Sink::create(path, boot).map_err(trouble)?;
        let length = response.content_length();
        let mut bar = progress::Bytes::new(label, length);
        let stall = STALL.min(self.timeout);
        let mut got = 0;
        // hyper holds a body to its Content-Length: one that ends early is an error here.
        let why = loop {
            match timeout(stall, response.chunk()).await {
                Ok(Ok(Some(chunk))) => {
                    sink.take(&chunk).map_err(trouble)?;
                    got += chunk.len() as u64;
                    bar.advance(chunk.len() as u64);
                }
                Ok(Ok(None)) => {
                    return Ok(Received {
                        length_checked: length == Some(got),
                        compressed_sha256: sink.finish().map_err(trouble)?,
                    });
                }
                Ok(Err(cause)) => break root_cause(cause),
                Err(_) => break format!("nothing more came for {stall:?}"),
            }
        };
        Err(Trouble::Cut { got, why })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Trouble> {
        let request = request.build()?;
        let asked = request.url().clone();
        let response = self.client.execute(request).await?;
        self.answered.set(true);
        match response.status() {
            StatusCode::OK | StatusCode::CREATED => Ok(response),
            status if response.url().path() != asked.path() || response.url().query().is_some() => {
                Err(Trouble::Redirected(status))
            }
            status => {
                let body = within(SMALL_ANSWER.min(self.timeout), read_text(response)).await;
                Err(Trouble::Status {
                    status,
                    text: one_line(&body.unwrap_or_default()),
                })
            }
        }
    }

    async fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T, Trouble>) -> Result<T, Trouble> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_times(RETRIES)
            .with_total_delay(Some(self.timeout));
        (|| attempt())
            .retry(pauses)
            .when(|trouble| self.may_pass(trouble))
            .notify(|trouble, _| {
                progress::say(format_args!("trying the Factory again ({trouble})"))
            })
            .await
    }

    fn may_pass(&self, trouble: &Trouble) -> bool {
        match trouble {
            // A Factory that has never answered is out of reach, which the user should hear at once.
            Trouble::Connection(_) => self.answered.get(),
            Trouble::Silence(waited) => self.answered.get() && *waited < self.timeout,
            Trouble::Status { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 429)
            }
            Trouble::Dropped(_) | Trouble::Redirected(_) | Trouble::Cut { .. } => true,
            Trouble::BadRedirect(_)
            | Trouble::TooLarge
            | Trouble::Compression(_)
            | Trouble::Local(_) => false,
        }
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Trouble>>,
) -> Result<T, Trouble> {
    let outcome = timeout(limit, work).await;
    outcome.unwrap_or(Err(Trouble::Silence(limit)))
}

fn follow(attempt: Attempt) -> Action {
    if attempt.url().scheme() != "https"
        && attempt.previous().iter().any(|url| url.scheme() == "https")
    {
        attempt.error("it redirects from https to plain http")
    } else if attempt.previous().len() > REDIRECTS {
        attempt.error("it redirects too many times")
    } else {
        attempt.follow()
    }
}

async fn read_text(mut response: Response) -> Result<String, Trouble> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > LARGEST_TEXT {
            return Err(Trouble::TooLarge);
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// The Factory's plain-text error, fit for a terminal. A proxy's HTML page says nothing that the status does not.
pub fn one_line(body: &str) -> String {
    let words: Vec<_> = body.split_whitespace().collect();
    let line: String = words
        .join(" ")
        .chars()
        .filter(|letter| !letter.is_control())
        .take(300)
        .collect();
    if line.starts_with('<') {
        String::new()
    } else {
        line
    }
}
