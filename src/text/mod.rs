//! Text handling that every part shares. Pure: no I/O and no clock.

pub mod canonical;
pub mod dates;
pub mod excerpt;
pub mod figures;
pub mod lexicon;
pub mod likeness;
pub mod normalize;
pub mod particulars;
pub mod passages;
pub mod size;
pub mod terms;

/// The sentences of `text`, trimmed, as slices of it.
pub fn sentences(text: &str) -> Vec<&str> {
    let parts = sentencex::segment("en", text).into_iter().map(str::trim);
    parts.filter(|part| !part.is_empty()).collect()
}

/// Where `part`, a slice of `whole`, lies in it.
pub fn span_in(whole: &str, part: &str) -> std::ops::Range<usize> {
    let start = part.as_ptr() as usize - whole.as_ptr() as usize;
    start..start + part.len()
}

/// Whether the last sentence asks something. An aside in brackets after it does not count.
pub fn ends_in_question(text: &str) -> bool {
    let text = text.trim_end();
    let before_aside = text.strip_suffix(')').and_then(|it| it.rsplit_once('('));
    before_aside
        .map_or(text, |(before, _)| before.trim_end())
        .ends_with(['?', '？'])
}

/// As one word of a shell command. No command can hold a NUL, so that is left out.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', ""))
        .unwrap_or_default()
        .into_owned()
}

/// Without the control characters by which outside text could drive a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|it: char| it.is_control() && it != '\n' && it != '\t', "")
}
