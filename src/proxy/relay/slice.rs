//! Bounds the work that one socket gets before the others have their turn.

/// In bytes read or handled. This much takes a millisecond or so at worst.
const SLICE: usize = 64 * 1024;
/// What a message costs beside its bytes.
const MESSAGE: usize = 2 * 1024;

#[derive(Default)]
pub struct TimeSlice {
    spent: usize,
}

impl TimeSlice {
    pub fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
    }

    pub fn spend_on_message(&mut self, bytes: usize) {
        self.spend(MESSAGE + bytes);
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= SLICE
    }
}
