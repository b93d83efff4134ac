//! Keeping a forked child away from the card.

pub(crate) use tilewright_fork::HiddenFromChildren;
pub use tilewright_fork::Process;

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use nix::sys::stat::fstat;
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, fork};

    use super::*;
    use crate::HostMemory;

    #[test]
    fn a_child_gets_neither_descriptor_nor_mapping() {
        let secret = tempfile::tempfile().unwrap();
        let inode = fstat(&secret).unwrap().st_ino;
        let _hidden = HiddenFromChildren::new([secret.as_raw_fd()]).unwrap();
        let memory = HostMemory::new(4096).unwrap();
        let parent = Process::current();
        // SAFETY: `msync` only looks the address up.
        let is_mapped =
            || unsafe { libc::msync(memory.as_ptr().cast(), 4096, libc::MS_ASYNC) } == 0;
        let sees = || {
            [
                fstat(&secret).is_ok_and(|stat| stat.st_ino == inode),
                is_mapped(),
                parent.is_current(),
            ]
        };

        // SAFETY: the child makes only system calls, and exits without running destructors.
        match unsafe { fork() }.unwrap() {
            // SAFETY: as above.
            ForkResult::Child => unsafe { libc::_exit(i32::from(sees() != [false; 3])) },
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)))
            }
        }
        assert_eq!(sees(), [true; 3]);
    }
}
