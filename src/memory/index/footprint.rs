//! What lists and maps take in memory. In a small namespace, their spare room is much of the whole.

use foldhash::HashMap;

/// What the allocator adds to each block, on average.
pub const BLOCK: usize = 16;
/// A list with more spare room than this has pages of its own, which take nothing until they are written.
const MOST_SPARE_BYTES: usize = 128 << 10;

pub fn of_list<T>(list: &Vec<T>) -> usize {
    (list.capacity() * size_of::<T>()).min(size_of_val(list.as_slice()) + MOST_SPARE_BYTES) + BLOCK
}

pub fn of_map<K, V>(map: &HashMap<K, V>) -> usize {
    map.capacity() * (size_of::<(K, V)>() + 1) * 8 / 7 + BLOCK
}
