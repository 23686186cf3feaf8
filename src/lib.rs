//! Redis's data types and behaviour inside your process.
