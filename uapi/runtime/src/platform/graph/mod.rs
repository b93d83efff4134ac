//! Commands that are collected, recorded once, and then executed many times: OpenCL's command
//! buffers.
//!
//! Nothing is recorded until the graph is finalised, since a reservation set gains members after its
//! place is fixed. Commands are recorded in the order in which they were added.

mod command;
mod execution;
mod sets;
mod update;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub use execution::Execution;
pub use sets::SetId;

use super::error::{Cause, Result, require};
use super::{Context, Launch, Transfer};
use crate::{Append, Device, ErrorKind, ListOptions, MutableLaunch, Order, Recording};
use command::Command;
use sets::Set;

const WRONG_STATE: Cause = Cause::Runtime(ErrorKind::Unsupported);

/// How far a [`Graph`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphState {
    /// It takes commands.
    Open,
    /// It is finalised, but a launch still lacks an argument.
    Incomplete,
    /// It can run.
    Executable,
}

/// Names a command of a graph, for later ones to wait for. Zero names none.
pub type SyncPoint = u32;

/// What a new command waits for: the last of those commands, as its position plus one.
#[derive(Clone, Copy)]
pub struct After(usize);

/// One of a graph's launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaunchId {
    position: usize,
    /// Its place in its set, or zero.
    member: usize,
}

/// What a graph knows of a command, and no update changes.
struct Node {
    after: After,
    is_mutable: bool,
}

/// Commands for one device.
pub struct Graph {
    context: crate::Context,
    device: Device,
    in_order: bool,
    /// Executions that are held share these, so an update then copies the list.
    commands: Arc<Vec<Arc<Command>>>,
    nodes: Vec<Node>,
    /// The position of each sync point's command.
    points: Vec<usize>,
    sets: Vec<Set>,
    /// The positions of the launches that lack an argument.
    incomplete: BTreeSet<usize>,
    /// Whether any command so far has had memory that migrates.
    migrates: bool,
    is_finalized: bool,
    recorded: Option<Recorded>,
}

struct Recorded {
    recording: Arc<Recording>,
    /// By position.
    launches: HashMap<usize, MutableLaunch>,
}

impl Graph {
    /// An empty graph. Unless it is `in_order`, commands that do not wait for each other may overlap.
    pub fn new(context: &Context, device: &Device, in_order: bool) -> Self {
        Self {
            context: context.address_space().clone(),
            device: device.clone(),
            in_order,
            commands: Arc::default(),
            nodes: Vec::new(),
            points: Vec::new(),
            sets: Vec::new(),
            incomplete: BTreeSet::new(),
            migrates: false,
            is_finalized: false,
            recorded: None,
        }
    }

    /// How far it has come.
    pub fn state(&self) -> GraphState {
        match (self.is_finalized, &self.recorded) {
            (false, _) => GraphState::Open,
            (true, None) => GraphState::Incomplete,
            (true, Some(_)) => GraphState::Executable,
        }
    }

    /// Checks that it still takes commands.
    pub fn check_open(&self) -> Result<()> {
        require!(
            !self.is_finalized,
            WRONG_STATE,
            "the command buffer has been finalised"
        );
        Ok(())
    }

    /// Checks that a new command can wait for `points`.
    pub fn after(&self, points: &[SyncPoint]) -> Result<After> {
        points.iter().try_fold(After(0), |after, &point| {
            let position = self.points.get((point as usize).wrapping_sub(1));
            let why = format_args!("the command buffer has no sync point {point}");
            let position = position.ok_or_else(|| Cause::INVALID_ARGUMENT.because(why))?;
            Ok(After(after.0.max(position + 1)))
        })
    }

    /// Adds a barrier. All later commands wait for all earlier ones.
    pub fn add_barrier(&mut self) -> Result<SyncPoint> {
        self.add(Command::Barrier, After(self.nodes.len()), false)
    }

    /// Adds a copy or a fill.
    pub fn add_transfer(&mut self, transfer: Transfer, after: After) -> Result<SyncPoint> {
        self.add(Command::Transfer(transfer), after, false)
    }

    /// Adds a launch. If it `is_mutable` it can be [updated](Self::update), and may lack arguments
    /// until then.
    ///
    /// # Safety
    ///
    /// As for [`Append::launch`], whenever the graph runs.
    pub unsafe fn add_launch(
        &mut self,
        launch: Launch,
        after: After,
        is_mutable: bool,
    ) -> Result<(SyncPoint, LaunchId)> {
        if !is_mutable {
            launch.check()?;
        }
        let (is_complete, position) = (command::is_complete(&launch)?, self.nodes.len());
        let point = self.add(Command::Launch(Box::new(launch)), after, is_mutable)?;
        self.incomplete.extend((!is_complete).then_some(position));
        let member = 0;
        Ok((point, LaunchId { position, member }))
    }

    fn add(&mut self, command: Command, after: After, is_mutable: bool) -> Result<SyncPoint> {
        let point = self.new_point(self.nodes.len())?;
        self.migrates |= command.migrates();
        Arc::make_mut(&mut self.commands).push(Arc::new(command));
        self.nodes.push(Node { after, is_mutable });
        Ok(point)
    }

    fn new_point(&mut self, position: usize) -> Result<SyncPoint> {
        // Each may take a barrier as well.
        const MOST: usize = crate::Recorder::MAX_APPENDS as usize / 2;
        self.check_open()?;
        require!(
            self.points.len() < MOST,
            Cause::Runtime(ErrorKind::Limit),
            "a command buffer holds at most {MOST} commands"
        );
        self.points.push(position);
        Ok(self.points.len() as SyncPoint)
    }

    /// Ends the adding of commands, and records them unless a launch lacks an argument. An error
    /// changes nothing.
    pub fn finalize(&mut self) -> Result<()> {
        self.check_open()?;
        if self.incomplete.is_empty() {
            self.recorded = Some(self.record(&self.commands)?);
        }
        self.is_finalized = true;
        Ok(())
    }

    fn record(&self, commands: &[Arc<Command>]) -> Result<Recorded> {
        let options = match self.in_order {
            true => ListOptions::compute(),
            false => ListOptions::compute().out_of_order(),
        };
        let mut recorder = self.context.recorder(&self.device, options)?;
        let (mut launches, mut ended) = (HashMap::new(), 0);
        for (position, (command, node)) in commands.iter().zip(&self.nodes).enumerate() {
            if !self.in_order && node.after.0 > ended {
                recorder.barrier(Order::NONE)?;
                ended = position;
            }
            // SAFETY: the promise of whoever added or updated the command.
            let launch = unsafe { command.record(&mut recorder, node.is_mutable) }?;
            launches.extend(launch.map(|launch| (position, launch)));
        }
        let recording = Arc::new(recorder.finish()?);
        Ok(Recorded {
            recording,
            launches,
        })
    }
}
