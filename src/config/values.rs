//! The types that settings have, and how each is read from text.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ipnet::IpNet;
use url::Url;

use super::Namespaces;

pub(super) const HIDDEN: &str = "hidden";

pub trait Setting: Sized {
    const SECRET: bool = false;

    /// On failure, says what was expected. Empty text means "not set".
    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;
}

macro_rules! from_str {
    ($($type:ty: $expected:literal),* $(,)?) => {$(
        impl Setting for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| $expected.to_owned())
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

from_str! {
    String: "expected text",
    u16: "expected a whole number from 0 to 65535",
    i64: "expected a whole number",
    u32: "expected a whole number, 0 or more",
    u64: "expected a whole number, 0 or more",
    usize: "expected a whole number, 0 or more",
}

impl Setting for f32 {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|it: &f32| it.is_finite());
        number.ok_or_else(|| "expected a number".to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Setting for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(true),
            "0" | "false" | "no" | "off" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl<T: Setting> Setting for Option<T> {
    const SECRET: bool = T::SECRET;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

impl<T: Setting> Setting for Vec<T> {
    const SECRET: bool = T::SECRET;

    fn parse(text: &str) -> Result<Self, String> {
        text.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(T::parse)
            .collect()
    }

    fn show(&self) -> String {
        self.iter().map(T::show).collect::<Vec<_>>().join(",")
    }
}

impl Setting for IpNet {
    fn parse(text: &str) -> Result<Self, String> {
        let single = text.parse::<std::net::IpAddr>().map(Self::from);
        single
            .or(text.parse())
            .map_err(|_| "expected addresses or ranges such as 10.0.0.0/8".to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Setting for Namespaces {
    fn parse(text: &str) -> Result<Self, String> {
        Self::new(&<Vec<String>>::parse(text)?)
    }

    fn show(&self) -> String {
        self.patterns().join(",")
    }
}

impl Setting for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        // Files and MCP clients' settings reach us without a shell to expand the tilde.
        let path = match (PathBuf::from(text).strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(text),
        };
        std::path::absolute(path).map_err(|error| format!("expected a path: {error}"))
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl Setting for Url {
    // Only a URL's credentials and query are hidden, but a URL that cannot be read must not be echoed.
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| "expected a URL that starts with http:// or https://".to_owned())
    }

    fn show(&self) -> String {
        let mut shown = self.clone();
        if shown.password().is_some() || !shown.username().is_empty() {
            let _ = (shown.set_password(None), shown.set_username(HIDDEN));
        }
        shown.set_query(self.query().map(|_| HIDDEN));
        shown.into()
    }
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.show())
    }
}

impl Setting for Secret {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }

    fn show(&self) -> String {
        format!("({HIDDEN})")
    }
}

/// An enum whose variants are chosen by name, in any case. Further names are aliases.
macro_rules! choice {
    ($(#[$more:meta])* $name:ident { $($variant:ident = $text:literal $(| $alias:literal)*),* $(,)? }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        $(#[$more])*
        pub enum $name {
            $($variant),*
        }

        impl Setting for $name {
            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($text $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(format!("expected one of {}", [$($text),*].join(", "))),
                }
            }

            fn show(&self) -> String {
                match self {
                    $(Self::$variant => $text.to_owned()),*
                }
            }
        }
    };
}

pub(super) use choice;

choice!(Transport { Http = "http", Stdio = "stdio" });
choice!(ToolProfile { Balanced = "balanced", Full = "full" });
choice!(LogFormat { Text = "text", Json = "json" });
choice!(LogLevel { Debug = "debug", Info = "info", Warn = "warn" | "warning", Error = "error" | "critical" });
choice!(Provider { Local = "local", None = "none", OpenAi = "openai", Google = "google" | "gemini", OpenRouter = "openrouter", Ollama = "ollama" });
choice!(GenerationApi { Responses = "responses", Chat = "chat", Anthropic = "anthropic" });
choice!(RerankerChoice { Auto = "auto", Local = "local", None = "none" });
choice!(Switch { Auto = "auto", On = "true" | "1" | "yes" | "on", Off = "false" | "0" | "no" | "off" });

/// Moves a value into the range.
pub(super) fn clamp<T: PartialOrd + Copy>(
    range: RangeInclusive<T>,
) -> impl Fn(T) -> Result<T, String> {
    move |value| match value {
        _ if value < *range.start() => Ok(*range.start()),
        _ if value > *range.end() => Ok(*range.end()),
        _ => Ok(value),
    }
}

/// Refuses a value outside the range.
pub(super) fn within<T: PartialOrd + fmt::Display>(
    range: RangeInclusive<T>,
) -> impl Fn(T) -> Result<T, String> {
    move |value| {
        let expected = || {
            format!(
                "expected a number from {} to {}",
                range.start(),
                range.end()
            )
        };
        range.contains(&value).then_some(value).ok_or_else(expected)
    }
}

pub(super) fn if_set<T>(
    check: impl Fn(T) -> Result<T, String>,
) -> impl Fn(Option<T>) -> Result<Option<T>, String> {
    move |value| value.map(&check).transpose()
}

pub(super) fn route(path: String) -> Result<String, String> {
    let plain = |it: char| it.is_ascii_alphanumeric() || "/-_.".contains(it);
    let valid = path.starts_with('/') && path.chars().all(plain);
    let taken = [
        "/live",
        "/ready",
        "/health",
        "/register",
        "/authorize",
        "/token",
        "/revoke",
    ]
    .contains(&path.as_str());
    (valid && !taken && !path.starts_with("/.well-known/oauth-"))
        .then_some(path)
        .ok_or_else(|| "expected a free path such as /mcp".to_owned())
}

pub(super) fn origin(url: Url) -> Result<Url, String> {
    let is_bare = url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
    let expected =
        || "expected an HTTPS origin with no path, such as https://memory.example.com".to_owned();
    (is_bare && crate::net::is_secure(&url))
        .then_some(url)
        .ok_or_else(expected)
}

/// Refuses what example files hold in place of a key.
pub(super) fn real_key(key: Secret) -> Result<Secret, String> {
    let letters: String = key
        .0
        .to_lowercase()
        .matches(char::is_alphanumeric)
        .collect();
    let marks = [
        "changeme",
        "changethis",
        "replaceme",
        "replacewith",
        "replacethis",
        "placeholder",
        "yourkey",
        "yourapikey",
        "youradminkey",
        "yoursecret",
        "keyhere",
        "examplekey",
    ];
    if letters.is_empty()
        || key.0.starts_with(['<', '$'])
        || marks.iter().any(|it| letters.contains(it))
    {
        return Err(
            "this is a placeholder; use a long random value (openssl rand -hex 32)".to_owned(),
        );
    }
    Ok(key)
}
