//! Times as the interface reads and writes them.

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;
use std::str::FromStr;

/// Read as ISO 8601 with a zone, and written in UTC with milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(transparent)]
pub struct Time(pub DateTime<Utc>);

impl Time {
    pub fn now() -> Self {
        Self(Utc::now())
    }

    pub fn days_since(self, earlier: Self) -> f32 {
        (self.0 - earlier.0).num_seconds().max(0) as f32 / 86_400.0
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "must be an ISO 8601 time with a zone, such as 2027-01-31T09:00:00Z";
        let is_storable = |time: &DateTime<Utc>| (1..=9999).contains(&chrono::Datelike::year(time));
        text.parse()
            .ok()
            .filter(is_storable)
            .map(Self)
            .ok_or_else(|| expected.to_owned())
    }
}

/// Reads a moment to look back from. It lasts to the end of its millisecond or, if it is a date, of that UTC day.
pub fn parse_moment(text: &str) -> Result<Time, String> {
    let end_of_day = text
        .parse::<chrono::NaiveDate>()
        .ok()
        .and_then(|day| day.and_hms_milli_opt(23, 59, 59, 999));
    let moment = end_of_day.map_or_else(|| text.parse(), |end| Ok(Time(end.and_utc())))?;
    Ok(Time(
        chrono::SubsecRound::trunc_subsecs(moment.0, 3) + chrono::TimeDelta::microseconds(999),
    ))
}

pub fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref()
        .map(parse_moment)
        .transpose()
        .map_err(serde::de::Error::custom)
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}
