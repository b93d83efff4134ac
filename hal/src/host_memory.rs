//! Host memory that a card, and perhaps another process, reads and writes behind our back.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{Ordering, fence};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::address::PAGE;
use crate::error::{Error, Result};
use crate::mapping::Mapping;

/// A mapping of a whole memfd. It offers only copies, never a reference to its contents.
#[derive(Debug)]
pub struct HostMemory {
    file: File,
    mapping: Mapping,
}

impl HostMemory {
    /// Makes zeroed memory of at least `size` bytes.
    pub fn new(size: usize) -> Result<Self> {
        let failed = |cause: std::io::Error| {
            Error::system(format!("allocate {size} bytes of host memory"), cause)
        };
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file =
            File::from(memfd_create(c"tilewright", flags).map_err(|errno| failed(errno.into()))?);
        file.set_len((size as u64).next_multiple_of(PAGE))
            .map_err(failed)?;
        fcntl(
            &file,
            FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW),
        )
        .map_err(|errno| failed(errno.into()))?;
        Self::import(file.into())
    }

    /// Maps someone else's memfd. It must be sealed against shrinking, or its owner could make our
    /// accesses fault.
    pub fn import(memfd: OwnedFd) -> Result<Self> {
        let refuse = |problem: &str| {
            Error::system(
                "use this host memory",
                std::io::Error::new(std::io::ErrorKind::InvalidInput, problem),
            )
        };
        let file = File::from(memfd);
        let seals = fcntl(&file, FcntlArg::F_GET_SEALS)
            .map_or(SealFlag::empty(), SealFlag::from_bits_truncate);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(refuse("it is not a memfd sealed with F_SEAL_SHRINK"));
        }
        let size = file
            .metadata()
            .map_err(|cause| Error::system("measure a memfd", cause))?
            .len();
        if size == 0 || !size.is_multiple_of(PAGE) {
            return Err(refuse("its size is not a whole number of pages"));
        }
        let mapping = Mapping::new(&file, 0, size as usize)
            .map_err(|cause| Error::system(format!("map {size} bytes of host memory"), cause))?;
        Ok(Self { file, mapping })
    }

    /// The size in bytes, a whole number of pages.
    pub fn size(&self) -> usize {
        self.mapping.size()
    }

    /// The first byte, valid as long as `self`.
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.as_ptr()
    }

    /// Copies bytes out. No aligned word of 4 or 8 bytes is torn, and later reads see memory that
    /// is at least as new.
    ///
    /// # Panics
    /// If the range is outside the memory.
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        self.mapping.read(offset, data);
        fence(Ordering::Acquire);
    }

    /// Copies bytes in, after all earlier writes. No aligned word of 4 or 8 bytes is torn.
    ///
    /// # Panics
    /// If the range is outside the memory.
    pub fn write(&self, offset: usize, data: &[u8]) {
        fence(Ordering::Release);
        self.mapping.write(offset, data);
    }
}

impl AsFd for HostMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
