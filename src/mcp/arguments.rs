//! Tool schemas that every client accepts, and arguments as clients really send them.

use rmcp::model::JsonObject;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// For these, null is a value that clears the field. For all others it means "not given".
const CLEARABLE: [&str; 2] = ["summary", "expiresAt"];

/// Some clients reject references, type lists and alternatives, so none is used.
pub fn schema_of<T: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings
        .with_transform(RecursiveTransform(simplify))
        .into_generator();
    let mut schema = std::mem::take(generator.into_root_schema_for::<T>().ensure_object());
    schema.retain(|key, _| key != "title" && key != "description");
    schema
        .entry("properties")
        .or_insert_with(|| JsonObject::new().into());
    schema
}

fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    if let Some(Value::Array(types)) = schema.get("type") {
        schema["type"] = types
            .iter()
            .find(|it| *it != "null")
            .cloned()
            .unwrap_or_default();
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    schema.retain(|key, value| match key.as_str() {
        "default" => !value.is_null(),
        "format" => value == "date-time",
        _ => true,
    });
}

pub fn read<T: DeserializeOwned>(schema: &JsonObject, mut given: JsonObject) -> Result<T, String> {
    mend_object(schema, &mut given);
    parse(Value::Object(given))
}

/// The error names the field at fault.
pub fn parse<T: DeserializeOwned>(given: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(&given).map_err(|error| {
        let said = error.inner().to_string();
        let path = Some(error.path().to_string()).filter(|path| path != ".");
        match path.or_else(|| flattened_field::<T>(given.as_object()?, &said)) {
            Some(path) => format!("{path}: {said}"),
            None => said,
        }
    })
}

/// A path does not reach into flattened structs, so there the field is found by trial.
fn flattened_field<T: DeserializeOwned>(fields: &JsonObject, fault: &str) -> Option<String> {
    let is_missing = |fault: &str| fault.starts_with("missing field");
    let fault_with = |keep: &dyn Fn(&String) -> bool| {
        let kept = fields.iter().filter(|(name, _)| keep(name));
        let kept: JsonObject = kept
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        T::deserialize(kept).err().map(|error| error.to_string())
    };
    let mut names = fields.keys().filter(|_| !is_missing(fault)).take(32);
    let fails_alone = names
        .clone()
        .find(|name| fault_with(&|it| it == *name).is_some_and(|it| it == fault));
    let mends_by_leaving = |name: &&String| {
        fault_with(&|it| it != *name).is_none_or(|it| it != fault && !is_missing(&it))
    };
    fails_alone
        .or_else(|| names.find(mends_by_leaving))
        .cloned()
}

fn mend_object(schema: &JsonObject, given: &mut JsonObject) {
    let Some(properties) = schema.get("properties").and_then(Value::as_object) else {
        return;
    };
    given.retain(|name, value| {
        let Some(property) = properties.get(name).and_then(Value::as_object) else {
            return false;
        };
        mend(property, value);
        !value.is_null() || CLEARABLE.contains(&name.as_str())
    });
}

/// Unwraps arrays, objects, numbers and booleans that were sent as JSON strings.
fn mend(schema: &JsonObject, value: &mut Value) {
    let wanted = schema
        .get("type")
        .and_then(Value::as_str)
        .unwrap_or("string");
    if let Value::String(text) = value {
        match serde_json::from_str(text) {
            Ok(inner) if wanted != "string" => *value = inner,
            _ if text.is_empty() && schema.contains_key("format") => *value = Value::Null,
            _ => {}
        }
    }
    match (value, schema.get("items").and_then(Value::as_object)) {
        (Value::Array(items), Some(item_schema)) => {
            items.iter_mut().for_each(|item| mend(item_schema, item))
        }
        (Value::Object(fields), _) => mend_object(schema, fields),
        _ => {}
    }
}
