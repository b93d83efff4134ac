//! A context's life with GuC: registered, enabled and disabled any number of times, deregistered.
//!
//! Each change is a request that GuC confirms later, and only one may be pending for a context.
//!
//! Source: Linux xe `xe_guc_submit.c` and `abi/guc_scheduler_abi.h`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::message::{PageFault, Request};
use super::{EngineState, Guc, RESPONSE_TIMEOUT};
use crate::{Context, Error, Result};

const CONTEXT_IDS: u32 = 65535;

/// GuC's name for a registered context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId(pub(super) u32);

impl fmt::Display for ContextId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// GuC shares an engine only among the ready contexts of the highest priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// The driver's own short jobs.
    Driver = 0,
    /// Everything else.
    Normal = 2,
}

/// How GuC schedules one context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Its rank.
    pub priority: Priority,
    /// How long it runs before another of its rank gets a turn.
    pub timeslice: Duration,
    /// How long it may take to yield before GuC resets its engine. `None` is for ever.
    pub preemption_timeout: Option<Duration>,
    /// Whether SLPC raises the clock as soon as it runs.
    pub low_latency: bool,
}

impl Policy {
    /// xe's defaults (`xe_hw_engine.c`, `Kconfig.profile`).
    pub const DEFAULT: Self = Self {
        priority: Priority::Normal,
        timeslice: Duration::from_millis(1),
        preemption_timeout: Some(Duration::from_millis(640)),
        low_latency: false,
    };
}

/// Where a context stands with GuC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduling {
    /// Off the engine, with its state saved.
    Disabled,
    /// Asked to run.
    Enabling,
    /// Running, or waiting for its turn.
    Enabled,
    /// Asked to yield.
    Disabling,
    /// GuC has been asked to forget it.
    Deregistering,
    /// GuC has forgotten it, and its memory may go.
    Deregistered,
}

/// What ended a context's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    /// It did not yield in time, and GuC reset its engine.
    Reset,
    /// It made an access that could not complete.
    MemoryError {
        /// The access, on cards that report page faults.
        fault: Option<PageFault>,
        /// The hardware's code for the error.
        kind: Option<u32>,
    },
}

/// What GuC has said of a context so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContextStatus {
    /// Where it stands.
    pub scheduling: Scheduling,
    /// What ended its work, if anything has.
    pub incident: Option<Incident>,
}

struct Record {
    status: ContextStatus,
    asid: Option<u32>,
    fault: Option<PageFault>,
    engine_state: Option<EngineState>,
}

/// The contexts that one load of GuC knows.
#[derive(Default)]
pub(super) struct Contexts(BTreeMap<ContextId, Record>);

impl Contexts {
    fn unused_id(&self) -> Option<ContextId> {
        let gap = (0..).zip(self.0.keys()).find(|(index, id)| *index != id.0);
        let id = gap.map_or(self.0.len() as u32, |(index, _)| index);
        (id < CONTEXT_IDS).then_some(ContextId(id))
    }

    fn record(&mut self, id: ContextId) -> Result<&mut Record> {
        self.0
            .get_mut(&id)
            .ok_or_else(|| Error::Protocol(format!("context {id} is not registered")))
    }

    pub fn step(&mut self, id: ContextId, from: Scheduling, to: Scheduling) -> Result<()> {
        let scheduling = &mut self.record(id)?.status.scheduling;
        if *scheduling != from {
            return Err(Error::Protocol(format!(
                "context {id} went from {scheduling:?} to {to:?}"
            )));
        }
        *scheduling = to;
        Ok(())
    }

    /// A memory error is the cause of the reset that follows it, so it is never replaced.
    pub fn report(&mut self, id: ContextId, incident: Incident) {
        match self
            .0
            .get_mut(&id)
            .map(|record| &mut record.status.incident)
        {
            Some(known @ (None | Some(Incident::Reset))) => *known = Some(incident),
            Some(_) => {}
            None => tracing::warn!("GuC reports {incident:?} of no known context ({id})"),
        }
    }

    /// A fault names no context, so each one in its address space remembers the first.
    pub fn note_fault(&mut self, fault: PageFault) {
        for record in self.0.values_mut() {
            // Without an address space ID the hardware says zero.
            if record.asid.unwrap_or(0) == fault.asid() {
                record.fault.get_or_insert(fault);
            }
        }
    }

    pub fn first_fault(&self, id: ContextId) -> Option<PageFault> {
        self.0.get(&id)?.fault
    }

    pub fn note_engine_state(&mut self, id: ContextId, state: EngineState) {
        if let Some(record) = self.0.get_mut(&id) {
            record.engine_state = Some(state);
        }
    }
}

impl Guc {
    /// Introduces `context`, disabled. It must live until it is deregistered or the tile is reset.
    pub fn register(&self, context: &Context, policy: Policy) -> Result<ContextId> {
        let engine = context.engine();
        let id = self.with_link(|link| {
            let Some(id) = link.contexts.unused_id() else {
                return Ok(None);
            };
            let record = Record {
                status: ContextStatus {
                    scheduling: Scheduling::Disabled,
                    incident: None,
                },
                asid: context.asid(),
                fault: None,
                engine_state: None,
            };
            link.contexts.0.insert(id, record);
            link.post(&Request::Register {
                id,
                class: engine.class,
                logical_instance: engine.logical_instance.into(),
                descriptor: context.descriptor(),
            })?;
            link.post(&Request::SetPolicy(id, policy))?;
            Ok(Some(id))
        })?;
        id.ok_or(Error::TooManyContexts(CONTEXT_IDS as usize))
    }

    /// Changes how a context is scheduled.
    pub fn set_policy(&self, id: ContextId, policy: Policy) -> Result<()> {
        self.post(Request::SetPolicy(id, policy))
    }

    /// Changes how long a context may take to yield.
    pub fn set_preemption_timeout(&self, id: ContextId, timeout: Duration) -> Result<()> {
        self.post(Request::SetPreemptionTimeout(id, timeout))
    }

    /// Lets a disabled context run from where it stopped.
    pub fn enable(&self, id: ContextId) -> Result<()> {
        let request = Request::SetScheduling { id, enabled: true };
        self.request_step(id, Scheduling::Disabled, Scheduling::Enabling, request)
    }

    /// Asks an enabled context to yield. If it does not within its preemption timeout, GuC resets
    /// its engine.
    pub fn disable(&self, id: ContextId) -> Result<()> {
        let request = Request::SetScheduling { id, enabled: false };
        self.request_step(id, Scheduling::Enabled, Scheduling::Disabling, request)
    }

    /// Asks GuC to forget a disabled context.
    pub fn deregister(&self, id: ContextId) -> Result<()> {
        self.request_step(
            id,
            Scheduling::Disabled,
            Scheduling::Deregistering,
            Request::Deregister(id),
        )
    }

    fn request_step(
        &self,
        id: ContextId,
        from: Scheduling,
        to: Scheduling,
        request: Request,
    ) -> Result<()> {
        self.with_link(|link| {
            link.contexts.step(id, from, to)?;
            link.post(&request)
        })
    }

    /// Runs what has been added to a context's ring.
    pub fn submit(&self, id: ContextId) -> Result<()> {
        match self.status(id)?.scheduling {
            Scheduling::Disabled => self.enable(id),
            _ => self.post(Request::Schedule(id)),
        }
    }

    /// What the messages received so far say of a context.
    pub fn status(&self, id: ContextId) -> Result<ContextStatus> {
        self.with_link(|link| Ok(link.contexts.record(id)?.status))
    }

    /// Frees a deregistered context's ID. Returns its engine's registers, if GuC reset it.
    pub fn release(&self, id: ContextId) -> Result<Option<EngineState>> {
        self.with_link(|link| {
            link.contexts
                .step(id, Scheduling::Deregistered, Scheduling::Deregistered)?;
            Ok(link
                .contexts
                .0
                .remove(&id)
                .and_then(|record| record.engine_state))
        })
    }

    /// Takes an idle context through every step to its release.
    pub fn retire(&self, id: ContextId) -> Result<()> {
        self.wait_for("the end of an idle context", RESPONSE_TIMEOUT, || {
            match self.status(id)?.scheduling {
                Scheduling::Enabled => self.disable(id)?,
                Scheduling::Disabled => self.deregister(id)?,
                Scheduling::Deregistered => return Ok(Some(())),
                Scheduling::Enabling | Scheduling::Disabling | Scheduling::Deregistering => {}
            }
            Ok(None)
        })?;
        self.release(id).map(drop)
    }
}
