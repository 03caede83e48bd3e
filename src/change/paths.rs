//! The patterns by which tasks and providers name files.

use globset::GlobBuilder;

/// Whether `path` is a pattern's file, lies in its folder, or fits it as a glob.
pub fn matcher(patterns: &[String]) -> impl Fn(&str) -> bool + use<> {
    let patterns = Vec::from_iter(patterns.iter().map(|pattern| {
        let pattern = pattern
            .trim_start_matches("./")
            .trim_end_matches('/')
            .to_owned();
        let glob = pattern.contains(['*', '?', '[', '{']).then(|| {
            GlobBuilder::new(&pattern)
                .literal_separator(true)
                .build()
                .ok()
        });
        (glob.flatten().map(|it| it.compile_matcher()), pattern)
    }));
    move |path| {
        patterns.iter().any(|(glob, pattern)| {
            pattern == "."
                || std::path::Path::new(path).starts_with(pattern)
                || glob.as_ref().is_some_and(|it| it.is_match(path))
        })
    }
}
