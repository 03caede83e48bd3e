//! The manual's list of tools, made from their schemas.

use serde_json::{Value, json};

use super::Server;

const OPENING: &str = "# Tool reference

Made by `foundation reference tools`. [Tools](tools.md) says when each is listed, and how they behave. Required arguments are in bold.";

fn kind(schema: &Value) -> String {
    let word = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let bounds = [
        ("minimum", "maximum", ""),
        ("minLength", "maxLength", " characters"),
        ("minItems", "maxItems", " items"),
    ];
    let bounds = bounds.into_iter().find_map(|(least, most, unit)| {
        Some(format!(
            ", {} to {}{unit}",
            schema.get(least).unwrap_or(&json!(0)),
            schema.get(most)?
        ))
    });
    let name = match (schema["enum"].as_array(), schema.get("items")) {
        (Some(choices), _) => {
            Vec::from_iter(choices.iter().map(|it| format!("`{}`", word(it)))).join(", ")
        }
        (_, Some(items)) => format!("list of {}", kind(items)),
        _ => word(schema.get("format").unwrap_or(&schema["type"])),
    };
    name + &bounds.unwrap_or_default()
}

/// A row for each property, and for those inside it.
fn rows(schema: &Value, within: &str) -> String {
    let row = |(name, property): (&String, &Value)| {
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)));
        let (mark, path) = (
            if is_required { "**" } else { "" },
            format!("{within}{name}"),
        );
        let default = property
            .get("default")
            .map(|it| format!("`{it}`"))
            .unwrap_or_default();
        let about = property["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ")
            .replace('|', r"\|");
        let inner = rows(
            property.get("items").unwrap_or(property),
            &format!("{path}."),
        );
        format!(
            "\n| {mark}`{path}`{mark} | {} | {default} | {about} |{inner}",
            kind(property)
        )
    };
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(row)
        .collect()
}

impl Server {
    pub fn reference(&self) -> String {
        let sections = self.tools.iter().map(|tool| {
            let (listing, rows) = (&tool.listing, rows(&json!(tool.listing.input_schema), ""));
            let head = if rows.is_empty() {
                ""
            } else {
                "\n\n| Argument | Type | Default | Meaning |\n|---|---|---|---|"
            };
            format!(
                "\n\n## {}\n\n{}{head}{rows}",
                listing.name,
                listing.description.as_deref().unwrap_or_default()
            )
        });
        format!("{OPENING}{}", String::from_iter(sections))
    }
}
