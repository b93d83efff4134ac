//! A recording's reset of a flag, which a barrier may have to wait for.

use std::sync::Arc;

use tilewright_ring::EngineClass;

use super::point::Point;
use super::timeline::{Step, TimelineOwner};
use crate::device::DeviceSet;

/// A device, and a class of its engines.
pub(crate) type Engines = (DeviceSet, EngineClass);

pub(crate) struct RecordedReset {
    step: Arc<Step>,
    engines: Engines,
}

impl RecordedReset {
    /// The reset at `step` of a recording for `engines`.
    pub fn new(timeline: &TimelineOwner, step: u32, engines: Engines) -> Self {
        let step = timeline.step(step);
        Self { step, engines }
    }

    /// A point by which the latest execution has reset the flag. None if there has been none, or if
    /// the recording waits for anything or is for other `engines`.
    pub fn point(&self, engines: Engines) -> Option<Point> {
        let timeline = &self.step.timeline;
        let is_wanted = self.engines == engines && !timeline.may_wait();
        let execution = timeline.latest().filter(|_| is_wanted)?;
        Some(self.step.point_in(Some(execution)))
    }
}
