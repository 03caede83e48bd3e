//! Progress of long work, on standard error: a bar on a terminal, and one line elsewhere.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn spinner(message: &str) -> ProgressBar {
    shown(
        ProgressBar::new_spinner(),
        "{spinner} {msg} {elapsed}",
        message,
    )
}

pub fn download(message: &str, bytes: Option<u64>) -> ProgressBar {
    let bar = bytes.map_or_else(ProgressBar::no_length, ProgressBar::new);
    shown(bar, "{msg} {wide_bar} {bytes}/{total_bytes}", message)
}

pub fn counter(message: &str) -> ProgressBar {
    shown(
        ProgressBar::no_length(),
        "{spinner} {msg}: {human_pos} in {elapsed}",
        message,
    )
}

fn shown(bar: ProgressBar, template: &str, message: &str) -> ProgressBar {
    if bar.is_hidden() {
        tracing::info!("{message}");
        return bar;
    }
    bar.set_style(ProgressStyle::with_template(template).expect("templates are valid"));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar.with_message(message.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
