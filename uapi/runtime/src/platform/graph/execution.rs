//! One run of a graph.

use std::sync::Arc;

use super::command::Command;
use super::{Graph, WRONG_STATE};
use crate::platform::error::Result;
use crate::{Append, List, Order, Recording, Snapshot};

/// A graph as it was at one time, with all its memory. It can be held for as long as need be.
pub struct Execution {
    snapshot: Snapshot<Arc<Recording>>,
    commands: Arc<Vec<Arc<Command>>>,
    migrates: bool,
}

impl Graph {
    /// What to run for the graph as it is now. That takes the same time whatever its size.
    pub fn execution(&self) -> Result<Execution> {
        self.check_finalized()?;
        if let Some(&position) = self.incomplete.first() {
            let lack = self.commands[position]
                .launches()
                .iter()
                .try_for_each(|it| it.check());
            lack.map_err(|error| WRONG_STATE.because(error))?;
        }
        let recorded = self
            .recorded
            .as_ref()
            .expect("a complete graph is recorded");
        Ok(Execution {
            snapshot: Snapshot::of(recorded.recording.clone()),
            commands: self.commands.clone(),
            migrates: self.migrates,
        })
    }
}

impl Execution {
    /// Appends it to a list of the graph's device, after any migration of its memory.
    pub fn run(&self, list: &mut List, mut order: Order<'_>) -> Result<()> {
        if self.migrates {
            let waits;
            (waits, order) = order.split();
            list.barrier(waits)?;
            self.commands.iter().try_for_each(|it| it.prepare(list))?;
        }
        Ok(list.execute_snapshots(std::slice::from_ref(&self.snapshot), order)?)
    }
}
