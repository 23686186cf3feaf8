//! What the collections are built from. These hold bytes in some order and know nothing of Redis.

pub(super) mod deque;
pub(super) mod dict;
pub(crate) mod equality;
pub(crate) mod footprint;
pub(super) mod ordered_map;
pub(super) mod packed;
pub(super) mod rank_tree;
