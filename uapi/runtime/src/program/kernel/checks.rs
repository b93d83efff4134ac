//! What can be wrong with a launch. All of it is found before any command is written.

use std::sync::Arc;

use super::{KernelState, Setting, misuse};
use crate::device::{DeviceSet, MAX_GROUP_ITEMS, Member};
use crate::error::{Result, ensure, likely};
use crate::vm::Space;

impl KernelState {
    /// Whether one look shows that `groups` is not empty, and passes [`Self::check_launch`] for an
    /// ordinary launch.
    #[inline(always)]
    pub fn surely_launches(&self, space: &Arc<Space>, member: &Member, groups: &[u32; 3]) -> bool {
        // So few along an axis cannot overflow a global size, whatever their own size.
        const FEW: u32 = (u32::MAX / MAX_GROUP_ITEMS).div_ceil(2);
        let [x, y, z] = groups.map(|count| count.wrapping_sub(1));
        likely(Arc::ptr_eq(&self.space, space))
            && likely(self.ready_users.0 & member.bit.0 != 0)
            && likely(x | y | z < FEW)
    }

    /// Call this after a change to `unready`, `too_much_local_memory`, `remainder` or `users`.
    #[inline]
    pub(super) fn update_ready_users(&mut self) {
        let is_ready = self.unready == 0 && !self.too_much_local_memory && self.is_uniform();
        self.ready_users = if is_ready { self.users } else { DeviceSet(0) };
    }

    /// Checks that `member` may run the kernel and use its buffers (`docs/hierarchy.md`, H10).
    pub fn check_user(&self, space: &Arc<Space>, member: &Member) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&self.space, space) && self.module_users.includes(member.bit),
            InvalidArgument,
            "kernel `{}` was loaded for another context or device than {}",
            self.name(),
            member.device
        );
        let foreign = |held: &Option<(_, DeviceSet)>| {
            (held.as_ref()).is_some_and(|(_, users)| !users.includes(member.bit))
        };
        if !self.users.includes(member.bit)
            && let Some(index) = self.buffers.iter().position(foreign)
        {
            let complaint = format_args!("is a buffer that {} may not use", member.device);
            return Err(misuse(&self.code, index, complaint));
        }
        Ok(())
    }

    /// Checks all that can be wrong with a launch on `member`.
    pub fn check_launch(
        &self,
        space: &Arc<Space>,
        member: &Member,
        groups: [u32; 3],
        cooperative: bool,
    ) -> Result<()> {
        self.check_user(space, member)?;
        self.check_settings(groups)?;
        if cooperative {
            self.check_uniform("a cooperative launch")?;
            let units = member.device.compute_units(member.device.first_tile());
            self.check_root_group(&units, groups)?;
        }
        self.check_has_no_pipe()
    }

    pub fn check_has_no_pipe(&self) -> Result<()> {
        if self.unready > 0
            && let Some(index) = self
                .settings
                .iter()
                .position(|s| matches!(s, Setting::Pipe(_)))
        {
            let complaint = format_args!("is a pipe, so the kernel runs only in a reservation set");
            return Err(misuse(&self.code, index, complaint));
        }
        Ok(())
    }

    pub fn check_all_set(&self) -> Result<()> {
        if self.unready > 0
            && let Some(index) = self.settings.iter().position(|&s| s == Setting::Unset)
        {
            return Err(misuse(&self.code, index, format_args!("is not set")));
        }
        Ok(())
    }

    pub fn check_local_memory(&self) -> Result<()> {
        ensure!(
            !self.too_much_local_memory,
            InvalidKernelArgument,
            "kernel `{}` and its local arguments take {} bytes of local memory, and a group can \
             have {}",
            self.name(),
            self.local_memory,
            self.code.units.max_local_memory()
        );
        Ok(())
    }

    pub fn check_settings(&self, groups: [u32; 3]) -> Result<()> {
        self.check_all_set()?;
        self.check_local_memory()?;
        let fits = |items: u64| items <= u32::MAX.into();
        ensure!(
            self.layout().global_size_at.is_empty()
                || self.global_size(groups).into_iter().all(fits),
            Limit,
            "kernel `{}` reads its global size as 32 bits, and {groups:?} groups of {:?} exceed that",
            self.name(),
            self.group_size
        );
        Ok(())
    }
}
