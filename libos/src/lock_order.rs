//! A debug build's check that locks are always taken in one order.
//!
//! A lock's *class* is the type that it guards. The check notes which classes are taken while each other is held, and
//! panics when it sees both orders, whether or not the two threads of a deadlock have met.

use crate::cpu;
use alloc::boxed::Box;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use once_cell::race::OnceBox;

pub const IS_ON: bool = cfg!(all(freestanding, debug_assertions));
const CLASSES: usize = if IS_ON || cfg!(test) { 256 } else { 0 };

/// Classes whose locks have an order that their type doesn't show. An event passes from one wait queue to the next.
const UNORDERED: [&str; 2] = ["()", "libos::task::sleep::Observers"];
/// The index of all of those.
const UNCHECKED: u8 = 1;
/// Whoever has stopped the world has no rival for any lock.
const WORLD: (&str, u8) = ("libos::task::world::World", 2);

static NAMES: [OnceBox<&str>; CLASSES] = [const { OnceBox::new() }; CLASSES];
/// For each class, a bit for each that has been taken under it.
static FOLLOWERS: [[AtomicU64; CLASSES / 64]; CLASSES] =
    [const { [const { AtomicU64::new(0) }; CLASSES / 64] }; CLASSES];

/// The part of a lock that knows its class. It takes no room in a release build.
pub struct Class<T: ?Sized> {
    /// 0 until it is first taken.
    index: [AtomicU8; IS_ON as usize],
    guarded: PhantomData<fn(&T)>,
}

fn index_of(name: &'static str) -> u8 {
    if UNORDERED.contains(&name) || name == WORLD.0 {
        return if name == WORLD.0 { WORLD.1 } else { UNCHECKED };
    }
    let claims = |slot: &OnceBox<&'static str>| *slot.get_or_init(|| Box::new(name)) == name;
    NAMES.iter().zip(0..=u8::MAX).skip(3).find(|(slot, _)| claims(slot)).map_or(UNCHECKED, |(_, index)| index)
}

fn follower(first: u8, second: u8) -> (&'static AtomicU64, u64) {
    (&FOLLOWERS[usize::from(first)][usize::from(second / 64)], 1 << (second % 64))
}

impl<T: ?Sized> Class<T> {
    pub const fn new() -> Self {
        Self { index: [const { AtomicU8::new(0) }; IS_ON as usize], guarded: PhantomData }
    }

    #[inline]
    fn index(&self) -> Option<u8> {
        let index = self.index.first()?;
        if index.load(Relaxed) == 0 {
            index.store(index_of(core::any::type_name::<T>()), Relaxed);
        }
        Some(index.load(Relaxed)).filter(|&index| index != UNCHECKED)
    }

    /// The thread is about to wait for the lock.
    #[inline]
    pub fn check(&self) {
        self.index().inspect(|&own| check(own));
    }

    #[inline]
    pub fn note_taken(&self) {
        self.index().inspect(|&own| cpu::set_held_locks(cpu::held_locks() << 8 | u64::from(own)));
    }

    #[inline]
    pub fn note_released(&self) {
        self.index().inspect(|&own| forget(own));
    }
}

/// Notes that `own` is taken under `held`, and gives one of those that has been taken under `own`.
fn rival(held: [u8; 8], own: u8) -> Option<u8> {
    held.into_iter().filter(|other| ![0, own].contains(other) && !held.contains(&WORLD.1)).find(|&other| {
        let ((forward, bit), (backward, reverse_bit)) = (follower(other, own), follower(own, other));
        forward.fetch_or(bit, Relaxed);
        backward.load(Relaxed) & reverse_bit != 0
    })
}

fn check(own: u8) {
    if let Some(other) = rival(cpu::held_locks().to_le_bytes(), own) {
        cpu::set_held_locks(0);
        let [first, second] = [own, other].map(|index| NAMES[usize::from(index)].get().unwrap_or(&WORLD.0));
        panic!("the locks of {first} and {second} are taken in both orders");
    }
}

fn forget(own: u8) {
    let mut held = cpu::held_locks().to_le_bytes();
    if let Some(place) = held.iter().position(|&other| other == own) {
        held.copy_within(place + 1.., place);
        held[held.len() - 1] = 0;
        cpu::set_held_locks(u64::from_le_bytes(held));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_order_is_caught_unless_the_world_is_stopped() {
        let [outer, inner] = ["outer", "inner"].map(index_of);
        assert_eq!(rival([outer, 0, 0, 0, 0, 0, 0, 0], inner), None);
        assert_eq!(rival([inner, index_of(WORLD.0), 0, 0, 0, 0, 0, 0], outer), None);
        assert_eq!(rival([inner, 0, 0, 0, 0, 0, 0, 0], index_of("outer")), Some(inner));
    }
}
