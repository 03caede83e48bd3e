//! A whole number that holds its own limits.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use std::borrow::Cow;
use std::str::FromStr;

/// A whole number from `LEAST` to `MOST`, and `USUAL` unless given.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Count<const LEAST: usize, const MOST: usize, const USUAL: usize>(usize);

impl<const LEAST: usize, const MOST: usize, const USUAL: usize> Count<LEAST, MOST, USUAL> {
    pub fn new(number: usize) -> Result<Self, String> {
        let fits = (LEAST..=MOST).contains(&number);
        fits.then_some(Self(number)).ok_or_else(Self::expected)
    }

    pub fn get(self) -> usize {
        self.0
    }

    fn expected() -> String {
        format!("must be a whole number from {LEAST} to {MOST}")
    }
}

impl<const LEAST: usize, const MOST: usize, const USUAL: usize> Default
    for Count<LEAST, MOST, USUAL>
{
    fn default() -> Self {
        Self(USUAL)
    }
}

impl<const LEAST: usize, const MOST: usize, const USUAL: usize> FromStr
    for Count<LEAST, MOST, USUAL>
{
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::new(text.parse().map_err(|_| Self::expected())?)
    }
}

impl<'de, const LEAST: usize, const MOST: usize, const USUAL: usize> Deserialize<'de>
    for Count<LEAST, MOST, USUAL>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Some clients write every number as a float.
        let whole = f64::deserialize(deserializer)
            .ok()
            .filter(|it| it.fract() == 0.0 && *it >= 0.0);
        let count = whole
            .ok_or_else(Self::expected)
            .and_then(|it| Self::new(it as usize));
        count.map_err(serde::de::Error::custom)
    }
}

impl<const LEAST: usize, const MOST: usize, const USUAL: usize> JsonSchema
    for Count<LEAST, MOST, USUAL>
{
    fn schema_name() -> Cow<'static, str> {
        format!("Count{LEAST}To{MOST}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": LEAST, "maximum": MOST})
    }
}
