//! Notices a thread that will loop until someone else writes to memory.
//!
//! Such a thread comes back to a branch with every register as it was, having changed nothing
//! outside itself. Registers are saved at ever longer intervals, so other loops pay next to nothing.

use crate::flow::Position;
use crate::registers::Registers;

/// Backward branches without a change to memory before the first look.
const FIRST_LOOK: u64 = 4;

#[derive(Default)]
pub(crate) struct SpinDetector {
    /// The group's count of changes at the last backward branch.
    changes: u64,
    /// Backward branches since that count last moved.
    quiet_branches: u64,
    next_look: u64,
    /// The instruction pointer and execution mask that go with `saved`.
    saved_at: Option<(u32, u32)>,
    saved: Vec<u8>,
}

impl SpinDetector {
    /// Starts to watch a thread, in a group that has made this many changes.
    pub fn restart(&mut self, changes: u64) {
        (self.changes, self.quiet_branches, self.next_look) = (changes, 0, FIRST_LOOK);
        self.saved_at = None;
    }

    /// To be asked after each backward branch.
    #[inline]
    pub fn is_spinning(
        &mut self,
        position: &Position,
        registers: &Registers,
        changes: u64,
    ) -> bool {
        if changes != self.changes {
            self.restart(changes);
            return false;
        }
        let here = Some((position.ip, position.active));
        if self.saved_at == here {
            self.saved_at = None;
            if self.saved == registers.in_use() {
                return true;
            }
        }
        self.quiet_branches += 1;
        if self.quiet_branches == self.next_look {
            self.next_look *= 4;
            self.saved_at = here;
            registers.in_use().clone_into(&mut self.saved);
        }
        false
    }
}
