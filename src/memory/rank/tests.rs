use proptest::prelude::*;

use super::*;
use crate::memory::atom::Status;

const WEIGHTS: Weights = Weights {
    semantic: 0.5,
    lexical: 0.5,
    relevance_floor: 0.23,
    access: 0.025,
    feedback: 0.035,
    recency_days: 180.0,
};

fn shard_of(entries: impl IntoIterator<Item = Entry>) -> Shard {
    let mut shard = Shard::default();
    entries
        .into_iter()
        .for_each(|entry| shard.insert(entry, None));
    shard
}

fn notes<T: AsRef<str>>(texts: &[T]) -> Vec<Entry> {
    (0..)
        .zip(texts)
        .map(|(at, text)| Entry::sample(at, text.as_ref()))
        .collect()
}

fn ranked(shards: &[&Shard], query: &str, limit: usize) -> Vec<Hit> {
    let (filter, now) = (&Filter::default(), Entry::sample(1000, "").created_at);
    rank(
        shards,
        &Ranking {
            query,
            vector: None,
            filter,
            weights: WEIGHTS,
            limit,
            now,
            gains: None,
        },
    )
}

fn found(entries: Vec<Entry>, query: &str) -> Vec<String> {
    ranked(&[&shard_of(entries)], query, 10)
        .iter()
        .map(|hit| hit.entry.content.to_string())
        .collect()
}

#[test]
fn a_reply_is_found_through_its_question_only_within_one_source() {
    let texts = [
        "Which port does staging listen on?",
        "It is 8443.",
        "Lunch is at noon.",
    ];
    assert_eq!(found(notes(&texts), "staging port"), [texts[0]]);
    let mut threaded = notes(&texts);
    threaded.iter_mut().for_each(|entry| entry.thread = Some(1));
    let found = found(threaded, "staging port");
    assert!(
        found.len() == 2 && found.contains(&texts[1].to_owned()),
        "{found:?}"
    );
}

#[test]
fn a_named_subject_beats_a_mention() {
    let texts = ["Ines: the garden needs water", "Pavel: Ines, garden water"];
    assert_eq!(
        found(notes(&texts), "What did Ines say about the garden?")[0],
        texts[0]
    );
}

#[test]
fn a_slip_or_a_word_start_finds_the_word_but_a_stray_near_miss_does_not() {
    let texts = ["The deployment uses PostgreSQL", "Paint the fence"];
    for query in ["deploymnet", "postgres", "depolyment notes"] {
        assert_eq!(found(notes(&texts), query), [texts[0]], "{query}");
    }
    assert!(found(notes(&texts), "the boiling point of tungsten").is_empty());
}

#[test]
fn the_newer_of_two_rivals_leads_unless_the_query_picks_the_older() {
    for (old, new, query, first) in [
        ("I live in Porto", "I moved to Graz", "Where do I live?", 1),
        ("I moved to Graz", "I live in Porto", "Where did I move?", 1),
        (
            "I live in Porto",
            "I moved to Graz",
            "Where did I live before?",
            0,
        ),
        (
            "The review is on Monday",
            "The review was rescheduled to Friday",
            "When is the review?",
            1,
        ),
        (
            "I prefer tabs for indentation",
            "Preference: spaces for indentation now",
            "Which indentation do I prefer?",
            1,
        ),
        (
            "Guests may use the sauna",
            "Guests may not use the sauna",
            "sauna guests",
            1,
        ),
        (
            "Bay 7 stores the tyres",
            "Bay 8 stores the tyres",
            "What is in bay 7?",
            0,
        ),
        (
            "Omar is allergic to figs",
            "Omar moved to Graz",
            "Is Omar allergic?",
            0,
        ),
    ] {
        assert_eq!(
            found(notes(&[old, new]), query)[0],
            [old, new][first],
            "{query}"
        );
    }
}

fn conversation(last: &[&str]) -> Vec<Entry> {
    let turns = (0..20).map(|it| format!("{}: well, turn {it} it is", ["Host", "Guest"][it % 2]));
    let mut entries = notes(&Vec::from_iter(
        turns.chain(last.iter().map(|it| it.to_string())),
    ));
    entries
        .iter_mut()
        .for_each(|entry| entry.thread = Some(entry.sequence));
    entries
}

#[test]
fn a_turn_that_says_something_beats_small_talk_but_a_terse_note_keeps_its_place() {
    let texts = [
        "Host: we rebuilt the old garden wall last weekend",
        "Host: garden, wow",
    ];
    assert_eq!(found(conversation(&texts), "garden")[0], texts[0]);
    assert_eq!(found(notes(&texts), "garden")[0], texts[1]);
}

#[test]
fn only_a_speaker_is_left_out_of_the_query_and_never_all_of_it() {
    let (shard, question) = (
        shard_of(conversation(&["Cook: hello"])),
        "Did Cook see Host's garden?",
    );
    assert_eq!(
        without_speakers(&[&shard], question),
        "Did Cook see garden?"
    );
    assert_eq!(without_speakers(&[&shard], "Who is Host?"), "Who is Host?");
    let one_label = shard_of(conversation(&[]).into_iter().step_by(2));
    assert_eq!(without_speakers(&[&one_label], question), question);
}

#[test]
fn a_search_from_sketches_finds_what_an_exact_scan_does() {
    let mut state = 1u64;
    let mut vector = || {
        let mut next = |_| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 40) as f32 / (1 << 24) as f32 - 0.3
        };
        Vec::from_iter((0..128).map(&mut next))
    };
    let (queries, mut shard) = ([vector(), vector(), vector()], Shard::default());
    (0..12_000).for_each(|at| shard.insert(Entry::sample(at, "note"), Some(&vector())));
    let best = |shard: &Shard| {
        let (filter, now, weights) = (
            &Filter::default(),
            Time::now(),
            Weights {
                lexical: 0.0,
                ..WEIGHTS
            },
        );
        let hits = |query: &Vec<f32>| {
            rank(
                &[shard],
                &Ranking {
                    query: "",
                    vector: Some(query),
                    filter,
                    weights,
                    limit: 10,
                    now,
                    gains: None,
                },
            )
        };
        Vec::from_iter(
            queries
                .iter()
                .flat_map(hits)
                .map(|hit| (hit.entry.id, hit.semantic)),
        )
    };
    let exact = best(&shard);
    shard.vectors.sketch();
    assert_eq!((best(&shard), exact.len()), (exact, 30));
}

fn texts() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("((ant|bee|cod|doe|eel|fox|not|now|[1-3]) ){1,8}", 1..60)
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn hits_are_sorted_distinct_allowed_and_within_the_limit(texts in texts(), limit in 1usize..20, threads in 1i64..5) {
        let mut entries = notes(&texts);
        for entry in &mut entries {
            entry.thread = Some(entry.sequence % threads);
            entry.status = if entry.sequence % 3 == 0 { Status::Archived } else { Status::Active };
        }
        let hits = ranked(&[&shard_of(entries)], "ant bee", limit);
        prop_assert!(hits.len() <= limit);
        prop_assert!(hits.windows(2).all(|pair| by_score(&pair[0], &pair[1]).is_lt()));
        prop_assert!(hits.iter().all(|hit| hit.entry.status == Status::Active && hit.score.is_finite()));
    }

    #[test]
    fn the_one_atom_with_a_rare_word_comes_first(mut texts in texts(), at in 0usize..60) {
        let at = at % texts.len();
        texts[at].push_str("zebra");
        prop_assert_eq!(&found(notes(&texts), "zebra")[0], &texts[at]);
    }

    #[test]
    fn an_index_that_was_edited_ranks_like_a_fresh_one(before in texts(), after in texts()) {
        let threaded = |texts: &[String]| notes(texts).into_iter().map(|mut entry| {
            entry.thread = Some(entry.sequence % 2);
            entry
        });
        let mut edited = shard_of(threaded(&before));
        threaded(&after).rev().for_each(|entry| edited.insert(entry, None));
        notes(&before).iter().skip(after.len()).for_each(|entry| edited.remove(entry.id));
        let scores = |shard: &Shard| {
            let mut scores: Vec<_> = ranked(&[shard], "ant cod", 100).iter().map(|hit| (hit.entry.id, hit.lexical)).collect();
            scores.retain(|(_, lexical)| *lexical > 0.0);
            scores.sort_by_key(|(id, _)| *id);
            scores
        };
        prop_assert_eq!(scores(&edited), scores(&shard_of(threaded(&after))));
    }

    #[test]
    fn namespaces_searched_together_share_their_statistics(texts in texts()) {
        let (even, odd): (Vec<_>, Vec<_>) = notes(&texts).into_iter().partition(|entry| entry.sequence % 2 == 0);
        let lexical = |shards: &[&Shard]| -> std::collections::BTreeMap<_, _> {
            let hits = ranked(shards, "bee eel", 100);
            hits.iter().filter(|hit| hit.lexical > 0.0).map(|hit| (hit.entry.id, hit.lexical)).collect()
        };
        prop_assert_eq!(lexical(&[&shard_of(even), &shard_of(odd)]), lexical(&[&shard_of(notes(&texts))]));
    }
}
