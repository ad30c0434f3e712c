//! HTTP: time limits, redirects, and which failures are worth another try.
//!
//! A redirect's target is presigned, so its host is all that is ever shown of its URL or its error page.

use std::io;
use std::path::Path;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use milner_cli::progress;
use milner_model::{Boot, Code, Error, Image, Result};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::check::Check;
use crate::sink::Sink;
use crate::{cache, route};

/// Long enough for a lookup to fall back on a second name server.
const CONNECT: Duration = Duration::from_secs(7);
const SMALL_ANSWER: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_secs(30);
const RETRIES: usize = 5;
/// Words by which a refused certificate or proxy password is known. Another try would end alike.
const LASTING: [&str; 3] = ["certificate", "auth", "credentials"];
const REDIRECTS: usize = 10;
/// The Factory repeats a schematic in its answer, and one can embed a whole machine config.
const LARGEST_TEXT: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Connection(String),
    #[error("no answer in {0:?}")]
    Silence(Duration),
    #[error("{status}{}", if .text.is_empty() { String::new() } else { format!(": {}", .text) })]
    Status { status: StatusCode, text: String },
    #[error("{0}")]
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
            _ => Self::Connection(root_cause(error)),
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
    /// The checks that only a download can make.
    pub checks: Vec<Check>,
    /// Of the bytes that came, if they were decompressed.
    pub compressed_sha256: Option<String>,
}

/// Makes one request at a time.
pub struct Http {
    client: Client,
    /// What progress calls the server.
    name: &'static str,
    /// The longest that any one wait may take.
    pub timeout: Duration,
    /// The scheme, host and port that the last request was redirected to.
    redirect: watch::Sender<Option<String>>,
}

impl Http {
    pub fn new(name: &'static str, image: &Image, timeout: Duration) -> Result<Self> {
        let redirect = watch::Sender::new(None);
        let hops = redirect.clone();
        let client = Client::builder()
            .user_agent(concat!("milner/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT)
            .tls_certs_merge(route::extra_roots(image)?)
            .referer(false)
            .redirect(Policy::custom(move |attempt| {
                hops.send_replace(Some(attempt.url().origin().ascii_serialization()));
                follow(attempt)
            }))
            .build()
            .map_err(|cause| {
                let message = format!("cannot set up HTTPS: {}", root_cause(cause));
                Error::failed(Code::Tls, message, "install the ca-certificates package")
            })?;
        Ok(Self {
            client,
            name,
            timeout,
            redirect,
        })
    }

    pub fn redirected_to(&self) -> Option<String> {
        self.redirect.borrow().clone()
    }

    pub async fn get(&self, url: &str) -> Result<String, Trouble> {
        self.text(|client| client.get(url)).await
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
            let is_https = Url::parse(url).is_ok_and(|url| url.scheme() == "https");
            let mut received = self.save(response, path, boot, label).await?;
            received.checks.extend(is_https.then_some(Check::Https));
            Ok(received)
        })
        .await
    }

    /// For a file that a server has ready.
    pub async fn download_file(&self, url: &str, path: &Path, label: &str) -> Result<(), Trouble> {
        self.retry(async || {
            let response = within(STALL.min(self.timeout), self.send(self.client.get(url))).await?;
            self.save(response, path, Boot::Iso, label).await.map(drop)
        })
        .await
    }

    /// The Factory sends no header until it has built the asset. The host that it redirects to has no such excuse.
    async fn built(&self, url: &str, boot: Boot) -> Result<Response, Trouble> {
        let patience = async {
            sleep(Duration::from_secs(2)).await;
            if self.redirected_to().is_none() {
                progress::say(format_args!(
                    "waiting for the Factory to build the {}, which can take minutes the first time",
                    boot.noun()
                ));
            }
            let _ = self.redirect.subscribe().wait_for(Option::is_some).await;
            sleep(STALL).await;
        };
        tokio::select! {
            answer = self.send(self.client.get(url)) => answer,
            () = patience => Err(Trouble::Silence(STALL)),
        }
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
                        checks: Vec::from_iter(length.map(|_| Check::Length)),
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
        self.redirect.send_replace(None);
        let response = self.client.execute(request).await?;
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
        // Each silence has cost many seconds, so the second ends it.
        let mut silences = 0;
        let is_worth_it = |trouble: &Trouble| {
            silences += u32::from(matches!(trouble, Trouble::Silence(_)));
            silences < 2 && self.may_pass(trouble)
        };
        (|| attempt())
            .retry(pauses)
            .when(is_worth_it)
            .notify(|trouble, _| {
                let at = self.redirected_to().map(|host| host + ": ");
                let (name, at) = (self.name, at.unwrap_or_default());
                progress::say(format_args!("trying {name} again ({at}{trouble})"));
            })
            .await
    }

    fn may_pass(&self, trouble: &Trouble) -> bool {
        match trouble {
            Trouble::Connection(cause) => !LASTING.iter().any(|word| cause.contains(word)),
            Trouble::Silence(waited) => *waited < self.timeout,
            Trouble::Status { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 429)
            }
            Trouble::Redirected(_) | Trouble::Cut { .. } => true,
            _ => false,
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
    if body.trim_start().starts_with('<') {
        return String::new();
    }
    let line = Vec::from_iter(body.split_whitespace()).join(" ");
    line.replace(char::is_control, "")
        .chars()
        .take(300)
        .collect()
}
