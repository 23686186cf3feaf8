//! Redis's data types and behaviour inside your process.

#[allow(dead_code)]
mod types;
