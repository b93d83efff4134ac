//! The reservation sets of a graph.

use std::sync::Arc;

use super::command::Command;
use super::{After, Graph, LaunchId, SyncPoint, WRONG_STATE};
use crate::platform::Launch;
use crate::platform::error::{Result, require};
use crate::{CacheDomain, Pipe, ReservationSet};

/// One of a graph's reservation sets.
#[derive(Clone, Copy)]
pub struct SetId(usize);

pub(super) struct Set {
    /// Its pipes, with no members.
    empty: ReservationSet,
    pipes: usize,
    after: After,
    /// Where its first member was added.
    position: Option<usize>,
}

/// The command of a set with the pipes of `like`, and with these `members`.
pub(super) fn with_members(like: &ReservationSet, members: Vec<Launch>) -> Result<Command> {
    let mut set = like.without_members();
    for member in &members {
        member.check()?;
        member.add_to(&mut set)?;
    }
    Ok(Command::Set(Box::new(set), members))
}

impl Graph {
    /// Starts a set that runs `after` other commands. It takes its place with its first member.
    pub fn create_set(&mut self, domain: CacheDomain, after: After) -> Result<SetId> {
        self.check_open()?;
        self.sets.push(Set {
            empty: ReservationSet::new(&self.device, domain)?,
            pipes: 0,
            after,
            position: None,
        });
        Ok(SetId(self.sets.len() - 1))
    }

    /// [Adds a pipe](ReservationSet::create_pipe) to one of its sets.
    pub fn create_pipe(&mut self, id: SetId, packet_bytes: u32, capacity: u32) -> Result<Pipe> {
        self.check_open()?;
        let (set, most) = (
            &mut self.sets[id.0],
            self.device.reservation_limits().max_pipes,
        );
        require!(
            set.pipes < most,
            WRONG_STATE,
            "the set has {most} pipes already"
        );
        let pipe = set.empty.create_pipe(packet_bytes, capacity)?;
        set.pipes += 1;
        // An update may give a member this pipe.
        if let Some(position) = set.position {
            let command = with_members(&set.empty, self.commands[position].launches().into())?;
            Arc::make_mut(&mut self.commands)[position] = Arc::new(command);
        }
        Ok(pipe)
    }

    /// Adds a launch to one of its sets. An error changes nothing.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_launch`].
    pub unsafe fn add_member(
        &mut self,
        id: SetId,
        launch: Launch,
        is_mutable: bool,
    ) -> Result<(SyncPoint, LaunchId)> {
        self.check_open()?;
        let (set, most) = (
            &self.sets[id.0],
            self.device.reservation_limits().max_kernels,
        );
        let members = set
            .position
            .map_or(&[][..], |it| self.commands[it].launches());
        let member = members.len();
        require!(
            member < most,
            WRONG_STATE,
            "the set has {most} kernels already"
        );
        let command = with_members(&set.empty, [members, &[launch]].concat())?;
        let (position, point) = match set.position {
            Some(position) => {
                let point = self.new_point(position)?;
                self.migrates |= command.migrates();
                self.nodes[position].is_mutable |= is_mutable;
                Arc::make_mut(&mut self.commands)[position] = Arc::new(command);
                (position, point)
            }
            None => (self.nodes.len(), self.add(command, set.after, is_mutable)?),
        };
        self.sets[id.0].position = Some(position);
        Ok((point, LaunchId { position, member }))
    }
}
