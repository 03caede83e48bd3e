use std::sync::{Arc, Mutex};
use std::time::Duration;

use foundation_actors::batcher::{
    Batcher, Embed, EmbedError, Lane, Limits, Outcome, Purpose, Text, Vector,
};
use foundation_actors::{Refusal, Tree};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(1);

/// Takes a second a batch. A text's vector is its length; some texts ask for trouble.
#[derive(Default)]
struct Slow {
    batches: Mutex<Vec<String>>,
}

impl Embed for Slow {
    async fn embed(&self, _: Purpose, texts: &[Text]) -> Result<Vec<Vector>, EmbedError> {
        let batch = texts.join(" ");
        self.batches.lock().unwrap().push(batch.clone());
        sleep(SECOND).await;
        assert!(!batch.contains("panic"));
        if batch.contains("hang") {
            std::future::pending::<()>().await;
        }
        if batch.contains("poison") {
            return Err(EmbedError::Rejected("bad input".into()));
        }
        if batch.contains("outage") {
            return Err(EmbedError::Unavailable("down".into()));
        }
        Ok(texts
            .iter()
            .map(|text| [text.len() as f32].into())
            .collect())
    }
}

struct Rig {
    tree: Tree,
    batcher: Batcher,
    embedder: Arc<Slow>,
}

impl Rig {
    async fn new() -> Self {
        let (tree, embedder) = (Tree::start().await.unwrap(), Arc::<Slow>::default());
        let limits = Limits {
            batch_texts: 3,
            batch_bytes: 20,
            concurrency: 1,
            waiting_texts: 9,
            batch_deadline: 30 * SECOND,
            cache_entries: 100,
            cache_ttl: 3600 * SECOND,
        };
        let batcher = Batcher::start(&tree, embedder.clone(), limits).await;
        Self {
            tree,
            batcher,
            embedder,
        }
    }

    async fn send(&self, lane: Lane, words: &str) -> JoinHandle<Vec<Outcome>> {
        let texts: Vec<Text> = words.split(' ').map(Text::from).collect();
        let batcher = self.batcher.clone();
        let call = tokio::spawn(async move { batcher.embed(lane, &texts).await });
        sleep(MOMENT).await;
        call
    }

    async fn embed(&self, lane: Lane, words: &str) -> Vec<Outcome> {
        self.send(lane, words).await.await.unwrap()
    }

    fn batches(&self) -> Vec<String> {
        self.embedder.batches.lock().unwrap().clone()
    }
}

fn vector(length: u8) -> Outcome {
    Ok([f32::from(length)].into())
}

#[tokio::test(start_paused = true)]
async fn a_query_and_a_write_overtake_bulk_work() {
    let rig = Rig::new().await;
    let bulk = rig.send(Lane::Background, "a b c d e f g h i").await;
    let write = rig.send(Lane::Write, "write").await;
    let asked = Instant::now();
    assert_eq!(rig.embed(Lane::Query, "query").await, [vector(5)]);
    assert_eq!(asked.elapsed().as_secs(), 1, "only its own batch");
    write.await.unwrap();
    bulk.await.unwrap();
    assert_eq!(rig.batches(), ["a b c", "query", "write", "d e f", "g h i"]);
}

#[tokio::test(start_paused = true)]
async fn overload_is_refused_at_once_in_its_own_lane_and_passes() {
    let rig = Rig::new().await;
    let full = rig.send(Lane::Write, "a b c d e f g h i").await;
    let refused = Err(Refusal::Overloaded("embedding batcher").into());
    let asked = Instant::now();
    assert_eq!(rig.embed(Lane::Write, "j").await, [refused]);
    assert!(asked.elapsed() < SECOND);
    assert_eq!(rig.embed(Lane::Query, "j").await, [vector(1)]);
    full.await.unwrap();
    assert_eq!(rig.embed(Lane::Write, "j").await, [vector(1)]);
}

#[tokio::test(start_paused = true)]
async fn callers_share_batches_and_a_text_is_embedded_once() {
    let rig = Rig::new().await;
    rig.send(Lane::Write, "a").await;
    let first = rig.send(Lane::Write, "bb a bb").await;
    let second = rig.send(Lane::Write, "ccc bb").await;
    assert_eq!(first.await.unwrap(), [vector(2), vector(1), vector(2)]);
    assert_eq!(second.await.unwrap(), [vector(3), vector(2)]);
    assert_eq!(rig.embed(Lane::Background, "ccc").await, [vector(3)]);
    assert_eq!(rig.batches(), ["a", "bb ccc"]);
}

#[tokio::test(start_paused = true)]
async fn batches_keep_to_their_size_in_bytes() {
    let rig = Rig::new().await;
    rig.embed(Lane::Write, "twelve_bytes a_text_larger_than_a_batch b c")
        .await;
    assert_eq!(
        rig.batches(),
        ["twelve_bytes", "a_text_larger_than_a_batch", "b c"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_rejected_batch_is_tried_text_by_text_but_an_outage_is_not() {
    let rig = Rig::new().await;
    let rejected = Err(EmbedError::Rejected("bad input".into()));
    assert_eq!(
        rig.embed(Lane::Write, "a poison bb").await,
        [vector(1), rejected, vector(2)]
    );
    assert!(
        rig.embed(Lane::Write, "c outage")
            .await
            .iter()
            .all(Result::is_err)
    );
    assert_eq!(
        rig.batches(),
        ["a poison bb", "a", "poison", "bb", "c outage"]
    );
}

#[tokio::test(start_paused = true)]
async fn work_that_nobody_waits_for_is_dropped() {
    let rig = Rig::new().await;
    rig.send(Lane::Write, "a").await;
    rig.send(Lane::Write, "b").await.abort();
    rig.embed(Lane::Write, "c").await;
    assert_eq!(rig.batches(), ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn an_embedder_that_hangs_or_panics_fails_only_its_callers() {
    let rig = Rig::new().await;
    assert!(matches!(
        rig.embed(Lane::Write, "hang").await[0],
        Err(EmbedError::Unavailable(_))
    ));
    let restarting = Err(Refusal::Restarting("embedding batcher").into());
    assert_eq!(rig.embed(Lane::Write, "panic").await, [restarting]);
    sleep(SECOND).await;
    assert_eq!(rig.embed(Lane::Write, "a").await, [vector(1)]);
    assert_eq!(rig.tree.report().await[0].failures, 1);
}
