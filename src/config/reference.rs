//! The manual's table of settings, made from their definitions.

use super::layers::{Spec, Trust};
use super::settings::SPECS;

const OPENING: &str = "# Settings

Made by `foundation reference settings`. [Configuration](configuration.md) says where settings are read from. \
The Project column says what a project's file may set.

| Key | Variable | Default | Project | Notes |
|---|---|---|---|---|";

pub fn markdown() -> String {
    let code = |text: &str| {
        if text.is_empty() {
            String::new()
        } else {
            format!("`{text}`")
        }
    };
    let row = |Spec {
                   key,
                   variables,
                   default,
                   project,
                   note,
                   ..
               }: &Spec| {
        let project = match project {
            Trust::Never => String::new(),
            Trust::Always => "Anything".to_owned(),
            Trust::UnlessSet => "If the user has not".to_owned(),
            Trust::Only(value) => code(value),
            Trust::Inside => "A folder inside it".to_owned(),
        };
        let variables = Vec::from_iter(variables.iter().copied().map(code)).join(", ");
        format!(
            "\n| `{key}` | {variables} | {} | {project} | {} |",
            code(default),
            note.trim().trim_end_matches('.')
        )
    };
    format!("{OPENING}{}", String::from_iter(SPECS.iter().map(row)))
}
