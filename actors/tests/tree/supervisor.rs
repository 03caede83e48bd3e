use std::sync::{Arc, Mutex};
use std::time::Duration;

use foundation_actors::{ChildState, Handle, Pulse, Refusal, RestartPolicy, Supervised, Tree};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

/// Panics, fails or hangs on request, and notes when it starts.
#[derive(Clone, Default)]
struct Toy {
    starts: Arc<Mutex<Vec<Instant>>>,
}

enum Order {
    Panic,
    Fail,
    Hang,
    Echo(oneshot::Sender<()>),
    Heartbeat(Pulse),
}

impl Supervised for Toy {
    fn heartbeat(pulse: Pulse) -> Order {
        Order::Heartbeat(pulse)
    }
}

impl Actor for Toy {
    type Msg = Order;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Order>, (): ()) -> Result<(), ActorProcessingErr> {
        self.starts.lock().unwrap().push(Instant::now());
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Order>,
        order: Order,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        match order {
            Order::Panic => panic!("asked to"),
            Order::Fail => return Err("asked to".into()),
            Order::Hang => std::future::pending().await,
            Order::Echo(reply) => reply.send(()).unwrap(),
            Order::Heartbeat(pulse) => pulse.answer().await,
        }
        Ok(())
    }
}

const SECOND: Duration = Duration::from_secs(1);
const POLICY: RestartPolicy = RestartPolicy {
    first_delay: SECOND,
    longest_delay: Duration::from_secs(4),
    restart_limit: 4,
    stable_after: Duration::from_secs(60),
    heartbeat: Duration::from_secs(10),
};

async fn answers(handle: &Handle<Order>) -> bool {
    let (reply, answer) = oneshot::channel();
    handle.send(Order::Echo(reply)).is_ok() && answer.await.is_ok()
}

/// Ends the toy with `order` and returns the whole seconds until its next start.
async fn seconds_to_restart(toy: &Toy, handle: &Handle<Order>, order: Order) -> u64 {
    let ended = Instant::now();
    handle.send(order).unwrap();
    sleep(5 * SECOND).await;
    (*toy.starts.lock().unwrap().last().unwrap() - ended).as_secs()
}

#[tokio::test(start_paused = true)]
async fn restarts_back_off_up_to_a_ceiling_and_stop_at_the_limit() {
    let (tree, toy) = (Tree::start().await.unwrap(), Toy::default());
    let handle = tree.supervise("toy", POLICY, toy.clone()).await;
    let mut delays = Vec::new();
    for order in [Order::Panic, Order::Fail, Order::Panic, Order::Fail] {
        delays.push(seconds_to_restart(&toy, &handle, order).await);
        assert!(answers(&handle).await, "the handle outlives a restart");
    }
    assert_eq!(delays, [1, 2, 4, 4]);

    handle.send(Order::Fail).unwrap();
    sleep(600 * SECOND).await;
    let report = &tree.report().await[0];
    assert_eq!(
        (report.state, report.starts, report.failures),
        (ChildState::GivenUp, 5, 5)
    );
    assert_eq!(handle.send(Order::Fail), Err(Refusal::Restarting("toy")));
}

#[tokio::test(start_paused = true)]
async fn a_stable_run_resets_the_backoff() {
    let (tree, toy) = (Tree::start().await.unwrap(), Toy::default());
    let handle = tree.supervise("toy", POLICY, toy.clone()).await;
    seconds_to_restart(&toy, &handle, Order::Fail).await;
    assert_eq!(seconds_to_restart(&toy, &handle, Order::Fail).await, 2);
    sleep(POLICY.stable_after).await;
    assert_eq!(seconds_to_restart(&toy, &handle, Order::Fail).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hung_child_is_killed_and_its_sibling_is_left_alone() {
    let tree = Tree::start().await.unwrap();
    let hung = tree.supervise("hung", POLICY, Toy::default()).await;
    tree.supervise("idle", POLICY, Toy::default()).await;
    hung.send(Order::Hang).unwrap();
    assert!(
        !answers(&hung).await,
        "a waiting caller is released by the kill"
    );
    sleep(100 * SECOND).await;

    assert!(answers(&hung).await);
    let counts: Vec<_> = (tree.report().await.iter())
        .map(|it| (it.starts, it.kills, it.failures))
        .collect();
    assert_eq!(counts, [(2, 1, 0), (1, 0, 0)]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_tree_stops_its_children() {
    let tree = Tree::start().await.unwrap();
    let handle = tree.supervise("toy", POLICY, Toy::default()).await;
    drop(tree);
    sleep(SECOND).await;
    assert!(!answers(&handle).await);
}
