//! What a kernel's argument can be set to.

use crate::platform::MemoryObject;
use crate::platform::error::Result;
use crate::{Kernel, Pipe};

/// The value of one argument.
#[derive(Clone, Copy)]
pub enum ArgumentValue<'a> {
    /// A scalar, a vector or a structure.
    Bytes(&'a [u8]),
    /// So many bytes of local memory in each group. Too many fail the launch.
    Local(usize),
    /// Null, or an address that all devices share. Nothing checks it.
    Pointer(*const u8),
    /// The start of a buffer.
    Memory(&'a MemoryObject),
    /// A pipe of a reservation set.
    Pipe(Pipe),
}

impl<'a> ArgumentValue<'a> {
    /// Sets it in `kernel`. A buffer that has no fixed address becomes null.
    pub(super) fn store(self, kernel: &mut Kernel, index: usize) -> Result<()> {
        Ok(match self {
            Self::Bytes(bytes) => kernel.set_bytes(index, bytes),
            Self::Local(bytes) => kernel.state.set_any_local(index, bytes),
            Self::Pointer(pointer) => kernel.set_pointer(index, pointer),
            Self::Memory(object) => {
                kernel.set_pointer(index, object.fixed_address().unwrap_or_default())
            }
            Self::Pipe(pipe) => kernel.set_pipe(index, pipe),
        }?)
    }

    pub(super) fn memory(self) -> Option<&'a MemoryObject> {
        match self {
            Self::Memory(object) => Some(object),
            _ => None,
        }
    }
}
