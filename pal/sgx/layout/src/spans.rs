//! A value for every address, kept as runs.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::Range;

/// Each entry holds from its address up to the next, and differs from the one before. At first all is the default.
pub struct Spans<T>(BTreeMap<usize, T>);

impl<T: Copy + Default + PartialEq> Spans<T> {
    pub const EMPTY: Self = Self(BTreeMap::new());

    pub fn at(&self, address: usize) -> T {
        self.0.range(..=address).next_back().map_or_else(T::default, |(_, value)| *value)
    }

    /// The first address of `range` whose value is `wanted`.
    pub fn find(&self, range: Range, wanted: impl Fn(T) -> bool) -> Option<usize> {
        let later = self.0.range(range.start..).map(|(start, value)| (*start, *value));
        let runs = [(range.start, self.at(range.start))].into_iter().chain(later);
        runs.take_while(|(start, _)| *start < range.end).find(|(_, value)| wanted(*value)).map(|(start, _)| start)
    }

    /// The runs in `range`, cut to it.
    pub fn parts(&self, range: Range) -> Vec<(Range, T)> {
        if range.is_empty() {
            return Vec::new();
        }
        let (mut parts, mut start, mut value) = (Vec::new(), range.start, self.at(range.start));
        for (&end, &next) in self.0.range(range.start + 1..range.end) {
            parts.push((Range { start, end }, value));
            (start, value) = (end, next);
        }
        parts.push((Range { start, end: range.end }, value));
        parts
    }

    pub fn set(&mut self, range: Range, value: T) {
        if range.is_empty() {
            return;
        }
        let before = range.start.checked_sub(1).map_or_else(T::default, |address| self.at(address));
        let after = self.at(range.end);
        while let Some((&inner, _)) = self.0.range(range.start..=range.end).next() {
            self.0.remove(&inner);
        }
        if before != value {
            self.0.insert(range.start, value);
        }
        if after != value {
            self.0.insert(range.end, after);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_array_and_keeps_no_needless_entry() {
        let (mut spans, mut array, mut seed) = (Spans::EMPTY, [0u8; 24], 1usize);
        for _ in 0..2000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (range, value) = (Range::at((seed >> 40) % 16, (seed >> 50) % 8), (seed >> 30) as u8 % 3);
            spans.set(range, value);
            array[range.start..range.end].fill(value);
            let parts = spans.parts(Range::at(0, array.len()));
            assert!(parts.iter().flat_map(|(part, value)| core::iter::repeat_n(*value, part.len())).eq(array));
            assert_eq!(parts.len(), array.chunk_by(|a, b| a == b).count());
        }
    }
}
