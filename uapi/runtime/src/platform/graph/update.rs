//! Changing a graph's launches once it is finalised.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::command::{Command, is_complete};
use super::sets::with_members;
use super::{Graph, LaunchId, WRONG_STATE};
use crate::Change;
use crate::platform::Launch;
use crate::platform::error::{Result, require};

impl Graph {
    /// One of its launches, as it is now.
    pub fn launch(&self, id: LaunchId) -> &Launch {
        &self.commands[id.position].launches()[id.member]
    }

    /// Checks that it has been finalised.
    pub fn check_finalized(&self) -> Result<()> {
        require!(
            self.is_finalized,
            WRONG_STATE,
            "the command buffer has not been finalised"
        );
        Ok(())
    }

    /// Replaces mutable launches with changed copies. [Executions](Self::execution) that were made
    /// before stay as they were. An error changes nothing.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_launch`].
    pub unsafe fn update(&mut self, changes: BTreeMap<LaunchId, Launch>) -> Result<()> {
        self.check_finalized()?;
        let (changed, completed) = self.changed_commands(changes)?;
        if let Some(recorded) = &self.recorded {
            let changes = changed.iter().filter_map(|(position, command)| {
                let change = match &**command {
                    Command::Launch(launch) => Change::Launch(launch.kernel(), launch.groups()),
                    Command::Set(set, _) => Change::Set(set),
                    _ => return None,
                };
                Some((recorded.launches[position], change))
            });
            recorded.recording.change(changes)?;
        } else if completed.len() == self.incomplete.len() {
            let mut commands = Vec::clone(&self.commands);
            (changed.iter()).for_each(|(position, it)| commands[*position] = it.clone());
            self.recorded = Some(self.record(&commands)?);
        }
        for position in completed {
            self.incomplete.remove(&position);
        }
        for (position, command) in changed {
            self.migrates |= command.migrates();
            Arc::make_mut(&mut self.commands)[position] = command;
        }
        Ok(())
    }

    /// The new command at each position, and the positions whose launches stop being incomplete.
    fn changed_commands(
        &self,
        changes: BTreeMap<LaunchId, Launch>,
    ) -> Result<(Changed, Vec<usize>)> {
        let (mut changed, mut completed) = (Changed::new(), Vec::new());
        let mut changes = changes.into_iter().peekable();
        while let Some((LaunchId { position, member }, launch)) = changes.next() {
            let command = match &*self.commands[position] {
                // Members must agree on their groups, so a set changes all at once.
                Command::Set(set, members) => {
                    let mut members = members.clone();
                    members[member] = launch;
                    while let Some((id, launch)) = changes.next_if(|it| it.0.position == position) {
                        members[id.member] = launch;
                    }
                    with_members(set, members)?
                }
                _ => {
                    if is_complete(&launch)? && self.incomplete.contains(&position) {
                        completed.push(position);
                    }
                    Command::Launch(Box::new(launch))
                }
            };
            changed.push((position, Arc::new(command)));
        }
        Ok((changed, completed))
    }
}

type Changed = Vec<(usize, Arc<Command>)>;
