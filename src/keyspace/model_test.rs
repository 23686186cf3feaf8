//! A seeded model test of the typed methods.
