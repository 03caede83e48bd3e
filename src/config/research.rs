//! The types of the research and consultation settings.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use super::values::{HIDDEN, Secret, Setting, choice};

choice!(SearchProvider {
    Tavily = "tavily", Searxng = "searxng", Brave = "brave", Perplexity = "perplexity",
    SemanticScholar = "semantic_scholar", Arxiv = "arxiv", Wikipedia = "wikipedia", Folders = "folders",
    Google = "google",
});
choice!(ResearchMode { General = "general", Academic = "academic", Technical = "technical" });
choice!(DigestPolicy { Off = "off", Auto = "auto", Always = "always", Proactive = "proactive" });
choice!(Verbosity { Full = "full", Minimal = "minimal" });
choice!(SearchDepth { Basic = "basic", Advanced = "advanced", Fast = "fast", UltraFast = "ultra-fast" | "ultra_fast" });
choice!(ExtractDepth { Basic = "basic", Advanced = "advanced" });
choice!(TavilyTopic { General = "general", News = "news" });
choice!(Recency { Hour = "hour", Day = "day", Week = "week", Month = "month", Year = "year" });
choice!(AgentCli { Claude = "claude", Codex = "codex", Gemini = "gemini", CursorAgent = "cursor-agent", OpenCode = "opencode" });
choice!(ModelService { OpenAi = "openai", Anthropic = "anthropic", OpenRouter = "openrouter", Ollama = "ollama" });

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|_| seconds <= 1e8);
        duration
            .map(Self)
            .ok_or("expected a number of seconds, 0 or more")
    }
}

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> Self {
        seconds.0.as_secs_f64()
    }
}

impl Setting for Seconds {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse().unwrap_or(f64::NAN).try_into()?)
    }

    fn show(&self) -> String {
        f64::from(*self).to_string()
    }
}

/// `[cli]NAME[:MODEL]`, `[api]SERVICE:MODEL` or `[api]URL:MODEL`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ModelSpec {
    Cli(AgentCli, Option<String>),
    Api(ModelService, String),
    /// A server that speaks Chat Completions.
    Compatible(Url, String),
}

impl Setting for ModelSpec {
    fn parse(text: &str) -> Result<Self, String> {
        let expected = || {
            "expected a provider such as [cli]claude:opus, [api]openai:MODEL or [api]https://HOST/v1:MODEL".to_owned()
        };
        // A model's name goes on a command line, where it must not pass for an option.
        let model = |name: &str| {
            let is_plain = name.starts_with(char::is_alphanumeric)
                && !name.contains(|it: char| it.is_whitespace() || it.is_control());
            is_plain.then(|| name.to_owned()).ok_or_else(expected)
        };
        let Some(api) = text.strip_prefix("[api]") else {
            let cli = text.strip_prefix("[cli]").unwrap_or(text);
            let (name, chosen) = cli
                .split_once(':')
                .map_or((cli, None), |(name, chosen)| (name, Some(chosen)));
            let with_backend = |chosen: &str| {
                chosen.split_once('/').map_or_else(
                    || chosen.to_owned(),
                    |(backend, it)| format!("{}/{it}", backend.to_lowercase()),
                )
            };
            return Ok(Self::Cli(
                AgentCli::parse(name).map_err(|_| expected())?,
                chosen.map(|it| model(&with_backend(it))).transpose()?,
            ));
        };
        let Some((scheme, rest)) = api.split_once("://") else {
            let (service, chosen) = api.split_once(':').ok_or_else(expected)?;
            return Ok(Self::Api(
                ModelService::parse(service).map_err(|_| expected())?,
                model(chosen)?,
            ));
        };
        let (host, rest) = rest
            .split_once('/')
            .filter(|(host, _)| !host.contains('@'))
            .ok_or_else(expected)?;
        let (path, chosen) = rest.split_once(':').ok_or_else(expected)?;
        Ok(Self::Compatible(
            <Url as Setting>::parse(&format!("{scheme}://{host}/{path}"))?,
            model(chosen)?,
        ))
    }

    fn show(&self) -> String {
        match self {
            Self::Cli(cli, None) => format!("[cli]{}", cli.show()),
            Self::Cli(cli, Some(model)) => format!("[cli]{}:{model}", cli.show()),
            Self::Api(service, model) => format!("[api]{}:{model}", service.show()),
            Self::Compatible(url, model) => format!("[api]{url}:{model}"),
        }
    }
}

impl fmt::Display for ModelSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.show())
    }
}

impl TryFrom<String> for ModelSpec {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl From<ModelSpec> for String {
    fn from(spec: ModelSpec) -> Self {
        spec.show()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelOverride {
    pub timeout: Option<Seconds>,
    pub max_tokens: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    pub min_models: Option<usize>,
    pub timeout_override: Option<Seconds>,
}

/// A TOML table, which reaches the parser as JSON.
impl<K: Setting + Ord, V: Serialize + DeserializeOwned> Setting for BTreeMap<K, V> {
    fn parse(text: &str) -> Result<Self, String> {
        let table: BTreeMap<String, V> =
            serde_json::from_str(if text.is_empty() { "{}" } else { text })
                .map_err(|error| format!("expected a table: {error}"))?;
        table
            .into_iter()
            .map(|(key, value)| Ok((K::parse(&key)?, value)))
            .collect()
    }

    fn show(&self) -> String {
        let table: BTreeMap<String, &V> = self
            .iter()
            .map(|(key, value)| (key.show(), value))
            .collect();
        serde_json::to_string(&table)
            .ok()
            .filter(|_| !self.is_empty())
            .unwrap_or_default()
    }
}

/// Keys for compatible servers, each under the base URL that alone may be sent it.
#[derive(Debug, Clone)]
pub struct KeysByUrl(Vec<(String, Secret)>);

impl KeysByUrl {
    pub fn get(&self, url: &Url) -> Option<&Secret> {
        let is_its = |(base, _): &&(String, Secret)| {
            base.trim_end_matches('/') == url.as_str().trim_end_matches('/')
        };
        self.0.iter().find(is_its).map(|(_, key)| key)
    }
}

impl Setting for KeysByUrl {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let table = BTreeMap::<String, String>::parse(text)
            .map_err(|_| "expected a table of URLs and keys")?;
        Ok(Self(
            table
                .into_iter()
                .map(|(url, key)| (url, Secret::new(key)))
                .collect(),
        ))
    }

    fn show(&self) -> String {
        if self.0.is_empty() {
            String::new()
        } else {
            format!("({HIDDEN})")
        }
    }
}

/// Tavily takes a country's English name, and only from a closed list.
const COUNTRIES: &str = "AE united arab emirates,AR argentina,AT austria,AU australia,BD bangladesh,BE belgium,\
BG bulgaria,BR brazil,CA canada,CH switzerland,CL chile,CN china,CO colombia,CY cyprus,CZ czech republic,\
DE germany,DK denmark,DZ algeria,EC ecuador,EE estonia,EG egypt,ES spain,ET ethiopia,FI finland,FR france,\
GB united kingdom,GH ghana,GR greece,HR croatia,HU hungary,ID indonesia,IE ireland,IL israel,IN india,IQ iraq,\
IR iran,IS iceland,IT italy,JO jordan,JP japan,KE kenya,KR south korea,KW kuwait,KZ kazakhstan,LK sri lanka,\
LT lithuania,LU luxembourg,LV latvia,MA morocco,MT malta,MX mexico,MY malaysia,NG nigeria,NL netherlands,\
NO norway,NP nepal,NZ new zealand,PE peru,PH philippines,PK pakistan,PL poland,PT portugal,QA qatar,RO romania,\
RS serbia,RU russia,SA saudi arabia,SE sweden,SG singapore,SI slovenia,SK slovakia,TH thailand,TN tunisia,\
TR turkey,TW taiwan,TZ tanzania,UA ukraine,UG uganda,US united states,UY uruguay,VE venezuela,VN vietnam,\
ZA south africa";

/// An ISO 3166-1 alpha-2 code.
#[derive(Debug, Clone)]
pub struct Country(pub String);

impl Country {
    pub fn english_name(&self) -> Option<&'static str> {
        COUNTRIES
            .split(',')
            .find_map(|entry| entry.strip_prefix(&self.0)?.strip_prefix(' '))
    }
}

impl Setting for Country {
    fn parse(text: &str) -> Result<Self, String> {
        let is_code = text.len() == 2 && text.bytes().all(|it| it.is_ascii_alphabetic());
        is_code
            .then(|| Self(text.to_ascii_uppercase()))
            .ok_or_else(|| "expected a two-letter country code such as US".to_owned())
    }

    fn show(&self) -> String {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provider_specs_are_read_and_written_back() {
        for (given, shown) in [
            ("Gemini", "[cli]gemini"),
            ("[cli]opencode:OpenAI/GPT-5", "[cli]opencode:openai/GPT-5"),
            ("[api]ollama:qwen3:8b", "[api]ollama:qwen3:8b"),
            (
                "[api]http://[::1]:8080/v1:org/model:q4",
                "[api]http://[::1]:8080/v1:org/model:q4",
            ),
        ] {
            assert_eq!(ModelSpec::parse(given).unwrap().show(), shown);
        }
        for bad in [
            "[cli]bash",
            "[cli]claude:--tools",
            "[api]openai",
            "[api]ftp://host/v1:m",
            "[api]https://key@host/v1:m",
        ] {
            assert!(ModelSpec::parse(bad).is_err(), "{bad}");
        }
    }
}
