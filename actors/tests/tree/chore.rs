use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use foundation_actors::Tree;
use foundation_actors::chore::{self, Bell, Chore};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

struct Counter {
    runs: Arc<AtomicU32>,
    panics_on: u32,
}

impl Chore for Counter {
    async fn run(&self) -> Duration {
        let run = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
        assert_ne!(run, self.panics_on);
        sleep(2 * SECOND).await;
        100 * SECOND
    }
}

async fn counting(panics_on: u32) -> (Tree, Bell, impl Fn() -> u32) {
    let (tree, bell) = (Tree::start().await.unwrap(), Bell::default());
    let runs = Arc::<AtomicU32>::default();
    let counter = Counter {
        runs: runs.clone(),
        panics_on,
    };
    chore::start(&tree, "counter", bell.clone(), counter).await;
    (tree, bell, move || runs.load(Ordering::Relaxed))
}

#[tokio::test(start_paused = true)]
async fn rings_during_a_run_cause_one_more_run_and_then_the_timer_rules() {
    let (_tree, bell, runs) = counting(0).await;
    sleep(SECOND).await;
    (0..5).for_each(|_| bell.ring());
    sleep(50 * SECOND).await;
    assert_eq!(runs(), 2);
    sleep(60 * SECOND).await;
    assert_eq!(runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_chore_that_panics_runs_again() {
    let (tree, _, runs) = counting(1).await;
    sleep(30 * SECOND).await;
    assert_eq!((runs(), tree.report().await[0].failures), (2, 1));
}
