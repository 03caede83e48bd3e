//! Checks each sentence of a draft, and repairs or removes those that fail.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::Finding;
use super::markdown::{self, Block, with_markers};
use crate::research::report::inert;
use crate::text::terms::content_stems;

/// The share of a failed sentence's words that a quote must have, to stand in for it.
const REPAIRS: f32 = 0.4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Correction {
    pub sentence: String,
    pub reason: String,
    /// None if it was removed.
    pub replacement: Option<String>,
}

pub struct Draft<'a> {
    blocks: Vec<Block>,
    findings: &'a [Finding],
    pub corrections: Vec<Correction>,
    /// Sentences that are quotes, and so need no judge.
    repairs: HashSet<String>,
}

/// A sentence without its markers, and the sources that they name.
fn parted(sentence: &str) -> (String, BTreeSet<usize>) {
    let mut cited = BTreeSet::new();
    let words = with_markers(sentence, |numbers| {
        cited.extend(numbers);
        String::new()
    });
    (words, cited)
}

/// The words before each run of markers, with the sources that it names. The words after the last
/// run go with all of the sentence's sources.
fn clauses(sentence: &str) -> Vec<(String, BTreeSet<usize>)> {
    let mut markers = Vec::new();
    let cut = with_markers(sentence, |numbers| {
        markers.push(numbers);
        "\n".to_owned()
    });
    let mut clauses: Vec<(String, BTreeSet<usize>)> = Vec::new();
    for (words, numbers) in cut.split('\n').zip(&markers) {
        match clauses
            .last_mut()
            .filter(|_| !words.contains(char::is_alphanumeric))
        {
            Some((_, cited)) => cited.extend(numbers),
            None => clauses.push((words.to_owned(), numbers.iter().copied().collect())),
        }
    }
    clauses.extend(
        cut.rsplit('\n')
            .next()
            .map(|rest| (rest.to_owned(), markers.concat().into_iter().collect())),
    );
    clauses
}

impl<'a> Draft<'a> {
    /// Applies the checks that need no model.
    pub fn checked(markdown: &str, findings: &'a [Finding], question: &str) -> Self {
        let mut draft = Self {
            blocks: markdown::blocks(markdown),
            findings,
            corrections: Vec::new(),
            repairs: HashSet::default(),
        };
        let quotes = |of: &dyn Fn(usize) -> bool| {
            findings
                .iter()
                .filter(|it| of(it.source))
                .map(|it| it.quote.as_str())
                .collect::<Vec<_>>()
                .join(" | ")
        };
        let everything = format!("{} | {question}", quotes(&|_| true));
        draft.drop_unknown_markers();
        draft.correct(|sentence| {
            let count = parted(sentence).1.len();
            clauses(sentence).into_iter().find_map(|(words, cited)| {
                let evidence = if cited.is_empty() {
                    everything.clone()
                } else {
                    quotes(&|source| cited.contains(&source))
                };
                // "The two kilns [1][2]" counts its sources.
                let words = if count == 2 {
                    words.replace(" two ", " ")
                } else {
                    words
                };
                super::fault(&markdown::without_numbering(&words), &evidence)
            })
        });
        draft
    }

    fn sentences(&self) -> impl Iterator<Item = &String> {
        self.blocks.iter().flat_map(|block| &block.sentences)
    }

    fn rewrite(&mut self, mut corrected: impl FnMut(&str) -> Option<(String, Option<String>)>) {
        for Block { sentences, .. } in &mut self.blocks {
            sentences.retain_mut(|sentence| {
                let Some((reason, replacement)) = corrected(sentence) else {
                    return true;
                };
                let was = std::mem::replace(sentence, replacement.clone().unwrap_or_default());
                self.corrections.push(Correction {
                    sentence: was,
                    reason,
                    replacement,
                });
                !sentence.is_empty()
            });
        }
    }

    fn drop_unknown_markers(&mut self) {
        let known: BTreeSet<usize> = self.findings.iter().map(|it| it.source).collect();
        self.rewrite(|sentence| {
            let cited = parted(sentence).1;
            let unknown: Vec<String> = cited.difference(&known).map(usize::to_string).collect();
            let marker = |numbers: Vec<usize>| {
                numbers
                    .iter()
                    .filter(|it| known.contains(it))
                    .map(|it| format!(" [{it}]"))
                    .collect()
            };
            let replacement = (!cited.is_disjoint(&known)).then(|| with_markers(sentence, marker));
            (!unknown.is_empty()).then(|| {
                (
                    format!("there is no evidence from source {}", unknown.join(", ")),
                    replacement,
                )
            })
        });
    }

    /// A sentence at fault gives way to the closest quote from a source that it cites, or to nothing.
    fn correct(&mut self, fault: impl Fn(&str) -> Option<String>) {
        let (findings, mut repairs) = (self.findings, std::mem::take(&mut self.repairs));
        self.rewrite(|sentence| {
            let reason = fault(sentence)?;
            let (words, cited) = parted(sentence);
            let stems: HashSet<String> = content_stems(&words).into_iter().collect();
            let shared = |it: &Finding| {
                HashSet::from_iter(content_stems(&it.quote))
                    .intersection(&stems)
                    .count()
            };
            let closest = findings
                .iter()
                .filter(|it| cited.contains(&it.source))
                .max_by_key(|it| shared(it));
            let fitting = closest.filter(|it| {
                shared(it) as f32 >= REPAIRS * stems.len().max(1) as f32
                    && !sentence.starts_with('|')
            });
            let quoted = fitting.map(|it| format!("“{}” [{}]", inert(&it.quote), it.source));
            Some((reason, quoted.filter(|it| repairs.insert(it.clone()))))
        });
        self.repairs = repairs;
    }

    /// What a judge must see, each once: all but quotes, short headings and labels.
    pub fn claims(&self) -> Vec<String> {
        let (mut seen, mut claims) = (HashSet::default(), Vec::new());
        for Block {
            opening, sentences, ..
        } in &self.blocks
        {
            let is_label = |it: &str| {
                (opening.starts_with('#') || it.ends_with([':', '*']))
                    && it.split_whitespace().count() <= 3
                    && parted(it).1.is_empty()
            };
            claims.extend(
                sentences
                    .iter()
                    .filter(|it| !is_label(it) && !self.repairs.contains(*it) && seen.insert(*it))
                    .cloned(),
            );
        }
        claims
    }

    pub fn cited_sources(&self) -> BTreeSet<usize> {
        self.sentences().flat_map(|it| parted(it).1).collect()
    }

    pub fn reject(&mut self, unsupported: &HashSet<&String>) {
        self.correct(|sentence| {
            unsupported
                .contains(&sentence.to_owned())
                .then(|| "the cited evidence was judged not to support it".to_owned())
        });
    }

    /// Whether enough of it rests on evidence for it to be called a report.
    pub fn is_grounded(&self) -> bool {
        let statements = self
            .sentences()
            .filter(|it| it.split_whitespace().count() > 5 || !parted(it).1.is_empty());
        let (cited, uncited): (Vec<_>, Vec<_>) =
            statements.partition(|it| !parted(it).1.is_empty());
        !cited.is_empty() && 2 * cited.len() >= uncited.len()
    }

    pub fn markdown(&self) -> String {
        let shown = |it: &Block| match it.sentences.is_empty() {
            true => it.otherwise.clone(),
            false => format!("{}{}{}", it.opening, it.sentences.join(" "), it.closing),
        };
        self.blocks.iter().map(shown).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn findings() -> Vec<Finding> {
        let finding = |source, quote: &str| Finding {
            id: source,
            source,
            content: quote.into(),
            quote: quote.into(),
            locator: String::new(),
            confidence: String::new(),
        };
        vec![
            finding(1, "The kiln reached 1,200 degrees in March 2021."),
            finding(2, "Glaze needs 30% flux."),
        ]
    }

    #[test]
    fn sentences_are_kept_repaired_or_removed() {
        let repaired = "“The kiln reached 1,200 degrees in March 2021.” [1]";
        for (given, expected) in [
            (
                "It hit 1200 degrees [1, 99]. Flux is 30 percent. [2]",
                "It hit 1200 degrees [1]. Flux is 30 percent. [2]",
            ),
            (
                "- The kiln reached 1,500 degrees [1].",
                &format!("- {repaired}"),
            ),
            (
                "The kiln reached it\nin April 2021.\n[1] Fine [1-2].",
                &format!("{repaired} Fine [1-2]."),
            ),
            (
                "Prices were 1,200 [2]. Sales tripled [Source 7]. About 77 agree.",
                "",
            ),
            ("Acme Corp. Ltd paid Prof. Smith 44 euros [1].", ""),
            (
                "Our best batch was 30% [1], and their worst batch was 1200 [2]. Both 1200 and 30% [1], [2].",
                "Both 1200 and 30% [1], [2].",
            ),
            (
                "Use `arr[7]` or arr[0].\n```\nx[99] = [5]\n```",
                "Use `arr[7]` or arr\\[0\\].\n\n```\nx[99] = [5]\n```",
            ),
            (
                "```markdown\n# Title\n\nIt sold 44 [1].\n\nFlux is 30% [2].\n```",
                "Flux is 30% [2].",
            ),
            (
                "See [this][a] [b]![x](y)(//c) \\<img> [1].\n\n[a]: //a.example\n[1]: //b.example",
                r"See this \[b\](//c) \<img> [1].",
            ),
            (
                "Visit (www.a.example) [1].\n## Sources Cited\n[1] Invented\n## 2. Next",
                "## 2. Next",
            ),
            (
                "### 9.9 million were lost\n### Finding 3: Heat\n87. Hot [1]",
                "### Finding 3: Heat\n\n1. Hot [1]",
            ),
            (
                "| # | In 1999 |\n|-|-|\n| 4 | 30% [2] |\n| 5 | 31% [2] |",
                "| | |\n|---|---|\n| 4 | 30% [2] |",
            ),
        ] {
            assert_eq!(
                Draft::checked(given, &findings(), "").markdown().trim(),
                expected
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn an_invented_number_never_stands(
            lines in prop::collection::vec(r"(- |## |> |\| |1\. )?((kiln|reached|1200|7431|7431%|é|\*\*|\[1\]|\[2, 9\]|\[x\]\(y\)|`code`|e\.g\.|\.)\.? ){1,12}", 1..6)
        ) {
            let findings = findings();
            let text = Draft::checked(&lines.join("\n"), &findings, "").markdown();
            prop_assert!(!text.contains("7431") && !text.contains('9'), "{}", text);
        }
    }
}
