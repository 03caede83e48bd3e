use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use foundation_actors::Tree;
use foundation_actors::crew::Crew;
use foundation_actors::scheduler::{Jobs, Scheduler, Timing};
use tokio::time::{Duration, Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

/// One job of 60 steps, shared by every process.
#[derive(Default)]
struct Store {
    term: u32,
    expires: Option<Instant>,
    ended: Vec<(u32, bool)>,
    /// The term under which each step ran.
    steps: Vec<u32>,
    panics: bool,
}

struct Process {
    store: Arc<Mutex<Store>>,
    cut_off: AtomicBool,
}

impl Jobs for Process {
    type Lease = u32;
    type Outcome = ();

    async fn claim(&self, term: Duration) -> Option<u32> {
        let mut store = self.store.lock().unwrap();
        let is_free = store.ended.is_empty() && store.expires.is_none_or(|at| at < Instant::now());
        (is_free && !self.cut_off.load(Ordering::Relaxed)).then(|| {
            (store.term, store.expires) = (store.term + 1, Some(Instant::now() + term));
            store.term
        })
    }

    async fn renew(&self, lease: &u32, term: Duration) -> Option<bool> {
        if self.cut_off.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        let mut store = self.store.lock().unwrap();
        let is_ours = store.term == *lease;
        store.expires = if is_ours {
            Some(Instant::now() + term)
        } else {
            store.expires
        };
        Some(is_ours)
    }

    async fn run(&self, lease: &u32, _: Crew) {
        let panics = self.store.lock().unwrap().panics;
        assert!(!panics);
        for _ in 0..60 {
            self.store.lock().unwrap().steps.push(*lease);
            sleep(SECOND).await;
        }
    }

    async fn finish(&self, lease: &u32, outcome: Option<()>) {
        self.store
            .lock()
            .unwrap()
            .ended
            .push((*lease, outcome.is_some()));
    }
}

async fn process(store: &Arc<Mutex<Store>>) -> (Tree, Arc<Process>) {
    let tree = Tree::start().await.unwrap();
    let jobs = Arc::new(Process {
        store: store.clone(),
        cut_off: false.into(),
    });
    Scheduler::start(
        &tree,
        "scheduler",
        jobs.clone(),
        Timing {
            capacity: 1,
            poll: SECOND,
            term: 10 * SECOND,
        },
    )
    .await;
    sleep(SECOND).await;
    (tree, jobs)
}

#[tokio::test(start_paused = true)]
async fn a_job_longer_than_its_lease_runs_once() {
    let store = Arc::default();
    let _both = (process(&store).await, process(&store).await);
    sleep(200 * SECOND).await;
    let store = store.lock().unwrap();
    assert_eq!(
        (&store.steps[..], &store.ended[..]),
        (&[1; 60][..], &[(1, true)][..])
    );
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_dies_or_is_cut_off_stops_before_its_successor_starts() {
    for dies in [true, false] {
        let store = Arc::default();
        let ((tree, first), _second) = (process(&store).await, process(&store).await);
        sleep(20 * SECOND).await;
        if dies {
            tree.stop()
        } else {
            first.cut_off.store(true, Ordering::Relaxed)
        }
        sleep(200 * SECOND).await;
        let store = store.lock().unwrap();
        assert!(
            store.steps.is_sorted() && store.steps[0] == 1,
            "{:?}",
            store.steps
        );
        assert_eq!(store.ended, [(2, true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_panics_is_recorded_as_failed_and_the_scheduler_lives() {
    let store = Arc::new(Mutex::new(Store {
        panics: true,
        ..Store::default()
    }));
    let (tree, _) = process(&store).await;
    assert_eq!(store.lock().unwrap().ended, [(1, false)]);
    assert_eq!(tree.report().await[0].starts, 1);
}
