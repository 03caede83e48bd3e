//! Locking that outlasts a panic elsewhere.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only for values that no holder leaves half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
