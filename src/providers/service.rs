//! One call to an outside service, with the retry rules that they all share.

use std::error::Error as _;
use std::io::ErrorKind;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::RequestBuilder;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::config::Secret;
use crate::telemetry::traces;
use crate::text::size::prefix;
use tracing::Instrument;

pub const USER_AGENT: &str = concat!("foundation/", env!("CARGO_PKG_VERSION"));
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The service was not reached, or did not answer in time.
    Network,
    Status(u16),
    /// It answered with something other than the expected JSON.
    Reply,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    message: String,
    transient: bool,
    retry_after: Option<Duration>,
}

impl Failure {
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub fn is_transient(&self) -> bool {
        self.transient
    }
}

pub struct Service {
    name: String,
    client: reqwest::Client,
    key: Option<Secret>,
    timeout: Duration,
    retries: usize,
}

pub struct Access<'a> {
    pub key: Option<&'a Secret>,
    /// `authorization` takes the key as a bearer token, and any other header takes it as it is.
    pub key_header: &'static str,
    pub headers: Vec<(&'static str, String)>,
}

impl<'a> Access<'a> {
    pub fn bearer(key: Option<&'a Secret>) -> Self {
        Self {
            key,
            key_header: "authorization",
            headers: Vec::new(),
        }
    }
}

/// `base` with `path` added to whatever path it has.
pub fn endpoint(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

impl Service {
    pub fn new(
        name: &str,
        access: Access,
        timeout: Duration,
        retries: usize,
    ) -> anyhow::Result<Self> {
        let scheme = if access.key_header == "authorization" {
            "Bearer "
        } else {
            ""
        };
        let key = access
            .key
            .map(|key| (access.key_header, format!("{scheme}{}", key.expose())));
        let mut headers = HeaderMap::new();
        for (header, text) in access.headers.into_iter().chain(key) {
            let mut value = HeaderValue::from_str(&text).map_err(|_| {
                anyhow::anyhow!("{name}: the value for {header} holds a control character")
            })?;
            value.set_sensitive(true);
            headers.insert(HeaderName::from_static(header), value);
        }
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .default_headers(headers)
            // A redirect would carry the key and the text to a place that the user did not choose.
            .redirect(reqwest::redirect::Policy::none())
            .timeout(timeout);
        Ok(Self {
            name: name.to_owned(),
            client: client.build()?,
            key: access.key.cloned(),
            timeout,
            retries,
        })
    }

    /// The longest that `post` can take.
    pub fn deadline(&self) -> Duration {
        (self.timeout + LONGEST_WAIT) * (self.retries as u32 + 1)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        url: &Url,
        body: &(impl Serialize + Sync),
    ) -> Result<T, Failure> {
        self.decode(
            &self
                .call(|| self.client.post(url.clone()).json(body))
                .await?,
        )
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, Failure> {
        self.decode(&self.get_bytes(url).await?)
    }

    pub async fn get_bytes(&self, url: &Url) -> Result<Vec<u8>, Failure> {
        self.call(|| self.client.get(url.clone())).await
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Failure> {
        serde_json::from_slice(bytes).map_err(|error| {
            self.failure(
                Cause::Reply,
                &format!("sent an unreadable reply ({:?} error)", error.classify()),
            )
        })
    }

    /// A failure that trying again will not mend.
    pub fn failure(&self, cause: Cause, what: &str) -> Failure {
        Failure {
            cause,
            message: format!("{} {what}", self.name),
            transient: false,
            retry_after: None,
        }
    }

    async fn call(&self, request: impl Fn() -> RequestBuilder) -> Result<Vec<u8>, Failure> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.retries)
            .with_jitter();
        (|| self.observed(request()))
            .retry(backoff)
            .when(|failure| failure.transient)
            .adjust(|failure, planned| {
                Some(failure.retry_after.unwrap_or(planned?).min(LONGEST_WAIT))
            })
            .await
    }

    async fn observed(&self, request: RequestBuilder) -> Result<Vec<u8>, Failure> {
        let span = traces::service_call(&self.name);
        let request = span
            .in_scope(traces::parent)
            .into_iter()
            .fold(request, |request, parent| {
                request.header(traces::PARENT, parent)
            });
        let answer = self.call_once(request).instrument(span.clone()).await;
        let outcome = answer.as_ref().map_or_else(
            |it| {
                if it.cause == Cause::Status(429) {
                    "throttled"
                } else {
                    "error"
                }
            },
            |_| "ok",
        );
        metrics::counter!("foundation_provider_requests_total", "outcome" => outcome).increment(1);
        answer.inspect_err(|_| traces::fail(&span, outcome))
    }

    async fn call_once(&self, request: RequestBuilder) -> Result<Vec<u8>, Failure> {
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let bytes = response
            .bytes()
            .await
            .map_err(|error| self.unreachable(error))?;
        let ErrorReply {
            error,
            detail,
            message,
        } = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() && error.is_null() {
            return Ok(bytes.into());
        }
        // OpenRouter and Wikipedia report some failures under status 200, with the real one in the body.
        let inner = error["code"]
            .as_u64()
            .and_then(|code| u16::try_from(code).ok());
        let inner = inner.unwrap_or(if error["code"] == "ratelimited" {
            429
        } else {
            400
        });
        let account = [error, detail, message]
            .into_iter()
            .find(|it| !it.is_null())
            .unwrap_or_default();
        Err(self.refused(
            if status.is_success() {
                inner
            } else {
                status.as_u16()
            },
            &headers,
            &account,
        ))
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let causes: Vec<_> =
            std::iter::successors(error.source(), |&cause| cause.source()).collect();
        let said = causes
            .last()
            .map_or_else(|| "no answer".to_owned(), ToString::to_string);
        // Trying again mends neither a name that does not exist nor a bad certificate.
        let unknown_name =
            causes.iter().any(|it| it.to_string() == "dns error") && !said.contains("Temporary");
        let bad_tls = (causes
            .iter()
            .filter_map(|it| it.downcast_ref::<std::io::Error>()))
        .any(|io| io.kind() == ErrorKind::InvalidData);
        Failure {
            cause: Cause::Network,
            message: format!("{} could not be reached: {said}", self.name),
            transient: !unknown_name && !bad_tls && !said.contains("certificate"),
            retry_after: None,
        }
    }

    fn refused(&self, status: u16, headers: &HeaderMap, error: &Value) -> Failure {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let wordings = ["message", "error", "detail", "info"].map(|field| &error[field]);
        let mut said = wordings
            .into_iter()
            .chain([error])
            .find_map(Value::as_str)
            .unwrap_or("no details")
            .to_owned();
        if let Some(key) = &self.key {
            said = said.replace(key.expose(), "(hidden)");
        }
        let code = error["code"].as_str().unwrap_or_default();
        let billing = matches!(
            error["type"].as_str(),
            Some("insufficient_quota" | "billing_not_active")
        ) || code == "credit_balance_exhausted"
            || code.ends_with("_spend_limit_exceeded");
        let usual = matches!(status, 408 | 409 | 425 | 429 | 500 | 502..) && !billing;
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        let until = |text: &str| {
            let at = chrono::DateTime::parse_from_rfc2822(text).ok()?;
            (at.to_utc() - chrono::Utc::now()).to_std().ok()
        };
        let details = error["details"].as_array().into_iter().flatten();
        let mut in_body = details.filter_map(|it| it["retryDelay"].as_str()?.strip_suffix('s'));
        Failure {
            cause: Cause::Status(status),
            message: format!("{} answered {status}: {}", self.name, prefix(&said, 200)),
            transient: header("x-should-retry")
                .and_then(|it| it.parse().ok())
                .unwrap_or(usual),
            retry_after: (header("retry-after-ms")
                .and_then(seconds)
                .map(|it| it / 1000))
            .or_else(|| header("retry-after").and_then(|it| seconds(it).or_else(|| until(it))))
            .or_else(|| in_body.find_map(seconds)),
        }
    }
}

/// The places in which services put an error.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorReply {
    error: Value,
    detail: Value,
    message: Value,
}
