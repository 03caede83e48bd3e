use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foundation_actors::crew::{Crew, Ended, Heartbeat};
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::time::{Duration, Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

/// Stands for a worker that is busy with its job, and so does not hear of its children.
struct Worker;

impl Actor for Worker {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<()>,
        _: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        Ok(())
    }
}

async fn crew() -> (Crew, Heartbeat) {
    let (worker, _) = Actor::spawn(None, Worker, ()).await.unwrap();
    (Crew::under(worker.get_cell()), Heartbeat::new(10 * SECOND))
}

#[tokio::test(start_paused = true)]
async fn tasks_keep_to_the_limit_and_one_s_end_does_not_touch_the_others() {
    let ((crew, heartbeat), started) = (crew().await, Instant::now());
    let task = |name: &'static str| {
        move |heartbeat: Heartbeat| async move {
            assert_ne!(name, "panics");
            if name == "announces" {
                heartbeat.beat(60 * SECOND);
            }
            sleep(if name == "quick" { SECOND } else { 50 * SECOND }).await;
            (name, started.elapsed().as_secs())
        }
    };
    let tasks = ["silent", "panics", "announces", "quick"].map(task).into();
    let results = heartbeat
        .watch(None, crew.run_all(&heartbeat, 2, tasks))
        .await
        .unwrap();
    assert_eq!(
        results,
        [
            Err(Ended::Stale),
            Err(Ended::Crashed),
            Ok(("announces", 50)),
            Ok(("quick", 11))
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_stops_every_task() {
    let ((crew, heartbeat), steps) = (crew().await, Arc::<AtomicU32>::default());
    let counted = steps.clone();
    let endless = move |heartbeat: Heartbeat| async move {
        while counted.fetch_add(1, Ordering::Relaxed) < 1000 {
            heartbeat.beat(Duration::ZERO);
            sleep(2 * SECOND).await;
        }
    };
    let ended = heartbeat
        .watch(
            Some(31 * SECOND),
            crew.run_all(&heartbeat, 1, vec![endless]),
        )
        .await;
    sleep(100 * SECOND).await;
    assert_eq!(
        (ended, steps.load(Ordering::Relaxed)),
        (Err(Ended::TimedOut), 16)
    );
}
