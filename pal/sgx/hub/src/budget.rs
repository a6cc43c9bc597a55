//! A bound on memory, so that a guest runs out of room before the enclave does.

pub struct Budget {
    pub limit: usize,
    pub used: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    /// Takes `bytes` if they are there.
    #[must_use]
    pub fn take(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.free();
        self.used += if fits { bytes } else { 0 };
        fits
    }

    /// Takes `bytes` regardless. The caller has seen that there is room, or very nearly.
    pub fn charge(&mut self, bytes: usize) {
        self.used += bytes;
    }

    pub fn refund(&mut self, bytes: usize) {
        self.used -= bytes;
    }
}
