//! Finds the stretch of a long text that best answers a query.

use std::ops::Range;

use foldhash::HashMap;

use super::size::Cost;
use super::terms;

/// Long sentences are cut into pieces of at most this many bytes, or fewer under a small budget.
const PIECE_BYTES: usize = 60;

/// The heart of an answer is no longer than this many pieces.
const CORE_PIECES: usize = 16;

struct Piece {
    span: Range<usize>,
    cost: Cost,
    /// Indexes into the query's stems.
    matches: Vec<usize>,
}

/// The range of `text` that fits `budget` and holds the most of `stems`, rare ones counting most.
pub fn best(text: &str, stems: &[impl AsRef<str>], budget: Cost) -> Range<usize> {
    let stems = &Vec::from_iter(stems.iter().map(AsRef::as_ref));
    let fits = |bytes: &usize| Cost::of(&" ".repeat(*bytes * 9 / 8)).fits(budget);
    let pieces = pieces(text, stems, (4..=PIECE_BYTES).rev().find(fits).unwrap_or(4));
    let mut occurrences = vec![0.0f32; stems.len()];
    for &stem in pieces.iter().flat_map(|piece| &piece.matches) {
        occurrences[stem] += 1.0;
    }
    let rarity: Vec<f32> = occurrences
        .iter()
        .map(|count| (1.0 + pieces.len() as f32 / count).ln())
        .collect();

    // The core is the heart of the answer. The rest of the budget goes to what surrounds it.
    let core_budget = budget.half();
    let (mut core, mut best_score) = (0..0, 0.0);
    // For each stem, the last start from which it was counted.
    let mut counted_from = vec![usize::MAX; stems.len()];
    for start in (0..pieces.len()).filter(|&at| !pieces[at].matches.is_empty()) {
        let (mut spent, mut score) = (Cost::default(), 0.0);
        for (offset, piece) in pieces[start..].iter().take(CORE_PIECES).enumerate() {
            spent = spent + piece.cost;
            if !spent.fits(if offset == 0 { budget } else { core_budget }) {
                break;
            }
            for &stem in &piece.matches {
                if std::mem::replace(&mut counted_from[stem], start) != start {
                    // Words close together are more likely to be about one thing.
                    score += rarity[stem] * (0.5 + 0.5 / (1.0 + offset as f32));
                }
            }
            if score > best_score {
                (core, best_score) = (start..start + offset + 1, score);
            }
        }
    }

    let mut spent = pieces[core.clone()]
        .iter()
        .fold(Cost::default(), |sum, it| sum + it.cost);
    let mut take = |piece: Option<&Piece>| match piece {
        Some(piece) if (spent + piece.cost).fits(budget) => {
            spent = spent + piece.cost;
            true
        }
        _ => false,
    };
    loop {
        let after = take(pieces.get(core.end));
        core.end += usize::from(after);
        let before = take(core.start.checked_sub(1).map(|at| &pieces[at]));
        core.start -= usize::from(before);
        if !after && !before {
            break;
        }
    }
    match (pieces[core.clone()].first(), pieces[core].last()) {
        (Some(first), Some(last)) => first.span.start..last.span.end,
        _ => 0..0,
    }
}

fn pieces(text: &str, stems: &[&str], most_bytes: usize) -> Vec<Piece> {
    let index_of: HashMap<&str, usize> = stems.iter().copied().zip(0..).collect();
    let initials = foldhash::HashSet::from_iter(stems.iter().map(|stem| stem.bytes().next()));
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let window = &text[start..text.floor_char_boundary(start + most_bytes)];
        let is_last = start + window.len() == text.len();
        let sentence_end = window
            .find('\n')
            .or_else(|| window.find(". ").map(|at| at + 1));
        let word_end = window.rfind(' ').filter(|_| !is_last);
        let piece = &window[..sentence_end.or(word_end).map_or(window.len(), |at| at + 1)];
        let mut matches = Vec::new();
        terms::tokenize(piece, |token, _| {
            // Stemming is the costly part, and keeps a word's first letter.
            if initials.contains(&super::lexicon::regular_form(token).bytes().next()) {
                matches.extend(index_of.get(&*terms::stem(token)));
            }
        });
        pieces.push(Piece {
            span: start..start + piece.len(),
            cost: Cost::of(piece),
            matches,
        });
        start += piece.len();
    }
    pieces
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_excerpt_fits_and_holds_the_rare_word(
            before in "([a-d語]{1,9}[ \n]|common ){0,300}",
            after in "([a-d語]{1,9}[ \n]|common ){0,300}",
            characters in 100usize..900,
            tokens in 40usize..300,
        ) {
            let text = format!("{before} common needle {after}");
            let budget = Cost::budget(characters, Some(tokens));
            let excerpt = &text[best(&text, &["needl", "absent"], budget)];
            prop_assert!(Cost::of(excerpt).fits(budget));
            prop_assert!(excerpt.contains("needle"));
        }
    }

    #[test]
    fn without_a_match_the_text_is_shown_from_its_start() {
        let text = "Opening words. ".repeat(100);
        assert_eq!(best(&text, &["absent"], Cost::budget(100, None)), 0..90);
    }
}
