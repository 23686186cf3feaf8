//! Reading without a transaction: some keys, a step of a scan, or every key as of one instant.

mod capture;
mod scan;
mod shared;
mod view;

pub(crate) use capture::Capture;
pub(super) use capture::Marks;
pub(crate) use scan::Cursor;
pub(crate) use view::View;
