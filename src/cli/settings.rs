//! `config`: each effective value, and where it came from.

use super::{print, print_json};
use crate::config::Effective;

pub fn show(settings: &[Effective], json: bool) -> anyhow::Result<()> {
    if json {
        return print_json(&settings);
    }
    let width = |column: fn(&Effective) -> usize| settings.iter().map(column).max().unwrap_or(0);
    let (keys, values) = (width(|it| it.key.len()), width(|it| it.value.len().min(40)));
    let variables = width(|it| it.variable.len());
    print(format!(
        "{:keys$}  {:variables$}  {:values$}  FROM",
        "KEY", "VARIABLE", "VALUE"
    ))?;
    settings.iter().try_for_each(
        |Effective {
             key,
             variable,
             value,
             origin,
             ..
         }| {
            let value = if value.is_empty() { "(not set)" } else { value };
            print(format!(
                "{key:keys$}  {variable:variables$}  {value:values$}  {origin}"
            ))
        },
    )
}
