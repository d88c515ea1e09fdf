//! Keeps tests that saturate the CPU from running beside tests that a starved process would fail.
//!
//! A test holds its guard to the end. Timing-sensitive tests mostly sleep, so they may run together.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Poisoning is ignored, so that one failed test does not fail the others.
static CPU: RwLock<()> = RwLock::new(());

pub fn heavy() -> RwLockWriteGuard<'static, ()> {
    CPU.write().unwrap_or_else(PoisonError::into_inner)
}

pub fn timing_sensitive() -> RwLockReadGuard<'static, ()> {
    CPU.read().unwrap_or_else(PoisonError::into_inner)
}
