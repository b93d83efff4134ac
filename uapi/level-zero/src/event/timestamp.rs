//! The host's queries of an event's timestamps. All are ticks of one clock, as wide as the card has
//! it.

use tilewright_runtime::{self as rt, ErrorKind, EventFlags};

use super::Event;
use crate::abi::{Handle, In, InOut, Out, OutArray};
use crate::device::{Device, ticks};
use crate::status::{Code, Result, call, ready};
use crate::sys::*;

/// The start and the end, in ticks.
fn stamps(timing: rt::Timing, device: &rt::Device) -> [u64; 2] {
    [timing.start, timing.end].map(|at| ticks(device, at))
}

/// The times of a complete event. One that the host has signalled has none.
fn timing(event: &Event) -> Result<Option<(rt::Timing, rt::Device)>> {
    let timed = EventFlags::DEVICE_TIMESTAMP | EventFlags::HOST_TIMESTAMP;
    let host_may_signal = !event.is_counter_based() && event.runtime.flags().intersects(timed);
    match event.runtime.timing_and_device() {
        Err(error) if host_may_signal && error.kind() == ErrorKind::InvalidArgument => Ok(None),
        timing => timing.map(|timing| ready(timing.is_some()).map(|()| timing))?,
    }
}

/// A work-group is never preempted, so the context's time is the global time.
fn result(event: &Event) -> Result<ze_kernel_timestamp_result_t> {
    let stamps = timing(event)?.map(|(timing, device)| stamps(timing, &device));
    let [kernelStart, kernelEnd] = stamps.unwrap_or_default();
    let global = ze_kernel_timestamp_data_t {
        kernelStart,
        kernelEnd,
    };
    Ok(ze_kernel_timestamp_result_t {
        global,
        context: global,
    })
}

pub extern "C" fn zeEventQueryKernelTimestamp(
    event: Handle<Event>,
    to: Out<ze_kernel_timestamp_result_t>,
) -> Code {
    call(|| {
        let (event, to) = (event.get()?, to.required()?);
        to.set(result(event)?);
        Ok(())
    })
}

/// One result covers all the tiles of a launch.
pub unsafe extern "C" fn zeEventQueryTimestampsExp(
    event: Handle<Event>,
    device: Handle<Device>,
    count: InOut<u32>,
    results: OutArray<ze_kernel_timestamp_result_t>,
) -> Code {
    call(|| {
        let (event, _) = (event.get()?, device.get()?);
        if count.get()? > 0 && !results.is_null() {
            // SAFETY: the caller passes room for `count` items.
            unsafe { results.write(&[result(event)?]) }?;
        }
        count.set(1)
    })
}

pub unsafe extern "C" fn zeEventQueryKernelTimestampsExt(
    event: Handle<Event>,
    device: Handle<Device>,
    count: InOut<u32>,
    results: In<ze_event_query_kernel_timestamps_results_ext_properties_t>,
) -> Code {
    call(|| {
        let (event, _, room) = (event.get()?, device.get()?, count.get()?);
        if let Some(results) = results.optional().filter(|_| room > 0) {
            // SAFETY: each of the caller's buffers is null, or has room for `count` results.
            let (in_ticks, on_host) = unsafe {
                (
                    Out::new(results.pKernelTimestampsBuffer),
                    Out::new(results.pSynchronizedTimestampsBuffer),
                )
            };
            in_ticks.set_if_wanted(result(event)?);
            let [kernelStart, kernelEnd] = match timing(event)? {
                Some((timing, device)) => {
                    let clocks = event.runtime.context().clocks_since(&device, timing.end)?;
                    [timing.start, timing.end].map(|at| clocks.to_raw_host_nanoseconds(at))
                }
                None => [0; 2],
            };
            let global = ze_synchronized_timestamp_data_ext_t {
                kernelStart,
                kernelEnd,
            };
            on_host.set_if_wanted(ze_synchronized_timestamp_result_ext_t {
                global,
                context: global,
            });
        }
        count.set(1)
    })
}
