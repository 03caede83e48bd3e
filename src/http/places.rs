//! The places that connections hold. A newcomer takes a free one, or that of the connection idle longest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::sync::lock;

pub struct Places(Mutex<Room>);

struct Room {
    free: usize,
    turns: u64,
    /// By the turn at which each fell idle.
    idle: BTreeMap<u64, Arc<Notify>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Busy,
    /// Held for as long as the room still lists this turn.
    Idle(u64),
    Lost,
}

pub struct Place {
    places: Arc<Places>,
    hold: Mutex<Hold>,
    taken: Arc<Notify>,
}

impl Places {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Room {
            free: count,
            turns: 0,
            idle: BTreeMap::new(),
        })))
    }

    pub fn take(self: &Arc<Self>) -> Option<Place> {
        let mut room = lock(&self.0);
        match room.free.checked_sub(1) {
            Some(free) => room.free = free,
            None => room.idle.pop_first()?.1.notify_one(),
        }
        Some(Place {
            places: Arc::clone(self),
            hold: Mutex::new(Hold::Busy),
            taken: Arc::default(),
        })
    }
}

impl Place {
    /// Keeps the place from newcomers. False if one has taken it already.
    pub fn work(&self) -> bool {
        let mut hold = lock(&self.hold);
        if let Hold::Idle(turn) = *hold {
            let kept = lock(&self.places.0).idle.remove(&turn);
            *hold = kept.map_or(Hold::Lost, |_| Hold::Busy);
        }
        *hold == Hold::Busy
    }

    pub fn rest(&self) {
        let mut hold = lock(&self.hold);
        if *hold == Hold::Busy {
            let room = &mut *lock(&self.places.0);
            room.turns += 1;
            room.idle.insert(room.turns, Arc::clone(&self.taken));
            *hold = Hold::Idle(room.turns);
        }
    }

    pub async fn taken(&self) {
        self.taken.notified().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.work() {
            lock(&self.places.0).free += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_place_is_lost_or_held_twice(steps in prop::collection::vec((0..4, 0..8usize), 0..60)) {
            let (places, mut held) = (Places::new(3), Vec::<Place>::new());
            for (step, at) in steps {
                match (step, held.get(at)) {
                    (0, Some(place)) => place.rest(),
                    (1, Some(place)) => _ = place.work(),
                    (2, Some(_)) => drop(held.remove(at)),
                    _ => held.extend(places.take()),
                }
            }
            let busy = held.iter().filter(|it| it.work()).count();
            let rest = Vec::from_iter(std::iter::from_fn(|| places.take()));
            prop_assert_eq!(busy + rest.len(), 3);
        }
    }
}
