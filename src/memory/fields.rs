//! Values that callers supply. Each type can hold only what is within its limits.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::text::normalize::{label, normalize, trim};
use crate::text::size::length;

/// A newtype that is made only through `check`, whether from JSON or from code.
macro_rules! field {
    ($(#[$meta:meta])* $name:ident($inner:ty) from $raw:ty, $schema:tt, $check:expr) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Serialize)]
        pub struct $name($inner);

        impl $name {
            pub fn new(raw: impl Into<$raw>) -> Result<Self, String> {
                let check: fn($raw) -> Result<$inner, String> = $check;
                check(raw.into()).map(Self)
            }

            /// For a value from the database, which stays usable whatever its size.
            #[allow(dead_code)]
            pub(super) fn stored(inner: $inner) -> Self {
                Self(inner)
            }

            pub fn into_inner(self) -> $inner {
                self.0
            }
        }

        impl Deref for $name {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::new(<$raw>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

const LONGEST_CONTENT: usize = 100_000;

field!(
    /// A memory's text, exactly as given.
    Content(String) from String, {"type": "string", "minLength": 1, "maxLength": LONGEST_CONTENT},
    |text| filled(within(text, LONGEST_CONTENT)?)
);

field!(
    Query(String) from String, {"type": "string", "minLength": 1, "maxLength": 20_000},
    |text| filled(trim(&within(text, 20_000)?).to_owned())
);

field!(
    /// Empty text stands for no summary.
    #[derive(Default)]
    Summary(Option<String>) from Option<String>, {"type": "string", "maxLength": 2000},
    |text| Ok(Some(normalize(&within(text.unwrap_or_default(), 2000)?)).filter(|it| !it.is_empty()))
);

field!(
    Namespace(String) from String, {"type": "string", "maxLength": 200},
    |text| match filled(normalize(&within(text, 200)?))? {
        name if name.contains('\n') => Err("must be one line".to_owned()),
        name => Ok(name),
    }
);

field!(
    #[derive(Default)]
    Tags(Vec<String>) from Vec<String>, {"type": "array", "items": {"type": "string"}, "maxItems": 100},
    |tags| {
        if tags.len() > 100 {
            return Err(format!("has {} tags; the limit is 100", tags.len()));
        }
        let tags = tags.into_iter().map(|tag| Ok(label(&within(tag, 100)?, "-")));
        let tags: BTreeSet<String> = tags.collect::<Result<_, String>>()?;
        Ok(tags.into_iter().filter(|tag| !tag.is_empty()).collect())
    }
);

field!(
    /// Metadata or a source.
    #[derive(Default)]
    Object(Map<String, Value>) from Map<String, Value>, {"type": "object"},
    |map| {
        check_object(&map, 1)?;
        match serde_json::to_vec(&map).map_or(0, |json| json.len()) {
            bytes @ 4097.. => Err(format!("is {bytes} bytes of JSON; the limit is 4096")),
            _ => Ok(map),
        }
    }
);

field!(
    #[derive(Copy)]
    Unit(f64) from f64, {"type": "number", "minimum": 0, "maximum": 1},
    |number| (0.0..=1.0).contains(&number).then_some(number).ok_or("must be from 0 to 1".to_owned())
);

field!(
    RelationType(String) from String, {"type": "string", "minLength": 1, "maxLength": 100},
    |text| filled(label(&within(text, 100)?, "_"))
);

field!(
    /// A short free text.
    Remark(String) from String, {"type": "string", "maxLength": 500},
    |text| within(text, 500)
);

impl Unit {
    pub fn half() -> Self {
        Self(0.5)
    }

    pub fn one() -> Self {
        Self(1.0)
    }
}

impl Tags {
    /// These and an atom's.
    pub(super) fn with(&self, stored: &[String]) -> Self {
        Self(Vec::from_iter(BTreeSet::from_iter(
            self.0.iter().chain(stored).cloned(),
        )))
    }
}

impl Object {
    pub fn from_json(json: Value) -> Result<Self, String> {
        Self::deserialize(json).map_err(|fault| format!("its source {fault}"))
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for Namespace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::new(text)
    }
}

/// Reads the namespace of a query, where empty means all.
pub fn namespace_or_all<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Namespace>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?.filter(|name| !trim(name).is_empty());
    name.map(Namespace::new)
        .transpose()
        .map_err(serde::de::Error::custom)
}

pub fn within(text: String, most: usize) -> Result<String, String> {
    check_text(&text, most).map(|()| text)
}

fn check_text(text: &str, most: usize) -> Result<(), String> {
    match length(text) {
        length if length > most => Err(format!(
            "is too long: {length} characters, and the limit is {most}"
        )),
        _ if text.contains('\0') => Err("contains a NUL character (U+0000)".to_owned()),
        _ => Ok(()),
    }
}

fn filled(text: String) -> Result<String, String> {
    if trim(&text).is_empty() {
        return Err("must not be empty".to_owned());
    }
    Ok(text)
}

fn check_object(map: &Map<String, Value>, level: usize) -> Result<(), String> {
    map.keys()
        .try_for_each(|key| check_text(key, 1000).map_err(|fault| format!("a key {fault}")))?;
    check_items(map.values(), level)
}

fn check_items<'a>(
    mut items: impl ExactSizeIterator<Item = &'a Value>,
    level: usize,
) -> Result<(), String> {
    if level > 4 {
        return Err("is nested too deeply; the limit is 4 levels".to_owned());
    }
    if items.len() > 50 {
        return Err(format!(
            "has {} keys or items in one place; the limit is 50",
            items.len()
        ));
    }
    items.try_for_each(|item| match item {
        Value::Object(map) => check_object(map, level + 1),
        Value::Array(list) => check_items(list.iter(), level + 1),
        Value::String(text) => check_text(text, 1000).map_err(|fault| format!("a string {fault}")),
        _ => Ok(()),
    })
}

/// Tells a field that was given as null from one that was left out.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
