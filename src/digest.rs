//! A fixed-size stand-in for a value that is remembered.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// Keyed afresh by each process, so that no client can aim for a collision. It keeps an entry small,
/// however long a client's keys are.
pub fn digest(value: impl Hash) -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one(value)
}
