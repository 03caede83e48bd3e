//! Chooses what is worth reading in a search's pages.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::sources::Source;
use crate::memory::Memory;
use crate::memory::text_index::TextIndex;
use crate::text::canonical::snippets;
use crate::text::terms::content_stems;

const EMBEDDED: usize = 16;
const EMBEDDING_TIME: Duration = Duration::from_millis(900);
/// Passages of a page that are taken for being unlike the rest of it.
const UNUSUAL_PER_SOURCE: usize = 2;
/// A page is repetitive if its median snippet has no more words of its own than this.
const REPETITIVE: usize = 2;
/// The best passages of a search bring the next one along, since it often holds the answer.
const CONTINUED: usize = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Passage {
    pub source: usize,
    /// Bytes of the source's text.
    pub span: Range<usize>,
    /// From 0 to about 1, within its search.
    pub score: f32,
}

pub struct Candidate {
    passage: Passage,
    text: String,
    /// Set if it is unlike the rest of its page, to the score that this earns it.
    novelty: Option<f32>,
    next: Option<Range<usize>>,
}

/// Snippets that match `query`, best first. Blocking.
pub fn candidates(
    sources: &[Arc<Source>],
    query: &str,
    length: usize,
    seen: &[Passage],
) -> Vec<Candidate> {
    let (mut index, mut all) = (TextIndex::default(), Vec::new());
    let asked: HashSet<String> = content_stems(query).into_iter().collect();
    for source in sources {
        let (number, spans) = (source.details.number, snippets(&source.text, length));
        let unusual = unusual(
            &spans
                .iter()
                .map(|span| &source.text[span.clone()])
                .collect::<Vec<_>>(),
            &asked,
        );
        for (place, span) in spans.iter().enumerate() {
            let text = &source.text[span.clone()];
            index.push(text, Some(number), None);
            let passage = Passage {
                source: number,
                span: span.clone(),
                score: 0.0,
            };
            let candidate = Candidate {
                passage,
                text: text.to_owned(),
                novelty: unusual
                    .iter()
                    .find(|(at, _)| *at == place)
                    .map(|(_, score)| *score),
                next: spans.get(place + 1).cloned(),
            };
            all.push((candidate, source.details.quality.weight()));
        }
    }
    let ranked = index.best(query, None, 400);
    let best = ranked.first().map_or(1.0, |(_, score)| *score);
    for (place, score) in ranked {
        all[place].0.passage.score = all[place].1 * score / best;
    }
    let is_new = |it: &Passage| {
        !seen
            .iter()
            .any(|old| old.source == it.source && old.span.contains(&it.span.start))
    };
    // A page's opening stands for it if nothing else matches, since the search found it for a reason.
    let is_wanted = |it: &Candidate| {
        (it.passage.score > 0.0 || it.novelty.is_some() || it.passage.span.start == 0)
            && is_new(&it.passage)
    };
    let mut wanted: Vec<Candidate> = all
        .into_iter()
        .map(|(it, _)| it)
        .filter(is_wanted)
        .collect();
    wanted.sort_by(|a, b| b.passage.score.total_cmp(&a.passage.score));
    wanted
}

/// Where a whole page uses the query's words, they cannot find what is new in it. Rare words can.
fn unusual(texts: &[&str], asked: &HashSet<String>) -> Vec<(usize, f32)> {
    let stems: Vec<HashSet<String>> = texts
        .iter()
        .map(|text| content_stems(text).into_iter().collect())
        .collect();
    let mut counts: HashMap<&str, usize> = HashMap::default();
    stems
        .iter()
        .flatten()
        .for_each(|stem| *counts.entry(stem).or_default() += 1);
    let rarity = |stems: &HashSet<String>| {
        stems
            .iter()
            .filter(|stem| counts[stem.as_str()] == 1)
            .count()
    };
    let mut on_topic: Vec<(usize, usize)> = stems
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.is_disjoint(asked))
        .map(|(place, it)| (rarity(it), place))
        .collect();
    if 2 * on_topic.len() < texts.len() {
        return Vec::new();
    }
    on_topic.sort_unstable_by_key(|(rarity, place)| (std::cmp::Reverse(*rarity), *place));
    let usual = on_topic
        .get(on_topic.len() / 2)
        .map_or(0, |(rarity, _)| *rarity);
    // On a page that keeps repeating itself, what is new outranks what matches. Elsewhere only a model can tell.
    let score = if usual <= REPETITIVE { 1.0 } else { 0.0 };
    on_topic
        .into_iter()
        .filter(|(rarity, _)| *rarity > usual)
        .take(UNUSUAL_PER_SOURCE)
        .map(|(_, place)| (place, score))
        .collect()
}

/// Reorders the best by meaning, unless the embedder has more pressing work.
pub async fn weigh_meaning(memory: &Memory, query: &str, candidates: &mut [Candidate]) {
    static TURNS: Semaphore = Semaphore::const_new(5);
    let count = candidates
        .iter()
        .take(EMBEDDED)
        .filter(|it| it.passage.score > 0.0)
        .count();
    let (Ok(_turn), shortlist @ [_, _, ..]) = (TURNS.try_acquire(), &mut candidates[..count])
    else {
        return;
    };
    let texts: Vec<&str> = shortlist.iter().map(|it| it.text.as_str()).collect();
    let embedding = async {
        let asked = memory
            .vectors()
            .of_queries(&[query], false)
            .await
            .ok()?
            .pop()?;
        let cosine = |vector: &[f32]| {
            vector
                .iter()
                .zip(asked.iter())
                .map(|(a, b)| a * b)
                .sum::<f32>()
        };
        memory
            .vectors()
            .in_background(&texts)
            .await
            .ok()?
            .into_iter()
            .map(|it| Some(cosine(&it.ok()?)))
            .collect::<Option<Vec<f32>>>()
    };
    let Ok(Some(cosines)) = tokio::time::timeout(EMBEDDING_TIME, embedding).await else {
        return;
    };
    let least = cosines.iter().copied().fold(1.0, f32::min);
    shortlist
        .iter_mut()
        .zip(cosines)
        .for_each(|(it, cosine)| it.passage.score += cosine - least);
    shortlist.sort_by(|a, b| b.passage.score.total_cmp(&a.passage.score));
    let best = shortlist[0].passage.score;
    candidates
        .iter_mut()
        .for_each(|it| it.passage.score /= best);
}

/// Each source's best, then its unusual ones, then the best of the rest, within `budget` bytes.
pub fn choose(candidates: &[Candidate], per_source: usize, mut budget: usize) -> Vec<Passage> {
    let (mut ranks, mut texts) = (HashMap::<usize, usize>::default(), HashSet::default());
    let mut turns: Vec<(u8, Passage)> = Vec::new();
    for (place, it) in candidates
        .iter()
        .filter(|it| texts.insert(&it.text))
        .enumerate()
    {
        let rank = ranks.entry(it.passage.source).or_default();
        let passage = Passage {
            score: it.passage.score.max(it.novelty.unwrap_or(0.0)),
            ..it.passage.clone()
        };
        let matches = *rank < per_source && it.passage.score > 0.0;
        match *rank {
            0 => turns.push((0, passage)),
            _ if it.novelty.is_some() => turns.push((1, passage)),
            _ if matches => turns.push((2, passage)),
            _ => continue,
        }
        *rank += 1;
        let continues = place < CONTINUED && *rank < per_source && it.passage.score > 0.0;
        turns.extend(it.next.clone().filter(|_| continues).map(|span| {
            (
                2,
                Passage {
                    span,
                    ..it.passage.clone()
                },
            )
        }));
    }
    turns.sort_by_key(|(turn, _)| *turn);
    let mut starts = HashSet::default();
    let fresh = turns
        .into_iter()
        .map(|(_, it)| it)
        .filter(|it| starts.insert((it.source, it.span.start)));
    fresh
        .filter(|it| {
            budget
                .checked_sub(it.span.len())
                .map(|left| budget = left)
                .is_some()
        })
        .collect()
}

/// In the order of the text, with those that touch made one.
pub fn joined(mut passages: Vec<Passage>) -> Vec<Passage> {
    passages.sort_by_key(|it| (it.source, it.span.start));
    passages.dedup_by(|next, kept| {
        let touches = next.source == kept.source && next.span.start <= kept.span.end + 1;
        if touches {
            (kept.span.end, kept.score) =
                (kept.span.end.max(next.span.end), kept.score.max(next.score));
        }
        touches
    });
    passages
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::ResearchMode;
    use crate::providers::pages::Page;
    use crate::research::sources::{Library, Origin};

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_fact_is_chosen_wherever_it_stands_among_filler_with_the_same_words(
            mut filler in prop::collection::vec("((tidal|turbine|output|is|often|discussed|by|many|reports|widely) ){6,14}", 60..120),
            place in any::<prop::sample::Index>(),
        ) {
            filler.insert(place.index(filler.len()), "The turbine at Orkney delivered 41 megawatts ".to_owned());
            let text = filler.iter().map(|it| format!("{}.", it.trim())).collect::<Vec<_>>().join(" ");
            let source = Library::default().add(Default::default(), Page::of_text(text, false), Origin::Fetched, ResearchMode::General);
            let chosen = joined(choose(&candidates(std::slice::from_ref(&source), "tidal turbine output", 400, &[]), 5, 3000));
            prop_assert!(chosen.iter().any(|it| source.text[it.span.clone()].contains("41 megawatts")));
            prop_assert!(chosen.iter().map(|it| it.span.len()).sum::<usize>() <= 3010);
        }
    }
}
