//! Command queues. An immediate list has one of its own.

use std::sync::Arc;
use std::time::Duration;

use tilewright_runtime as rt;
use tilewright_runtime::platform;

use crate::abi::{Chain, Handle, In, Out, RawHandle, object, timeout};
use crate::context::Context;
use crate::device::Device;
use crate::status::{Code, Result, call, known, ready};
use crate::sys::*;

pub struct Queue {
    pub platform: Arc<platform::Queue>,
    // The rest is what its descriptor asked for.
    pub ordinal: u32,
    pub index: u32,
    pub flags: u32,
    pub mode: u32,
    pub priority: u32,
}

object!(Queue: _ze_command_queue_handle_t);

impl Queue {
    pub fn new(
        context: &Context,
        device: Handle<Device>,
        desc: In<ze_command_queue_desc_t>,
        in_order: bool,
    ) -> Result<Self> {
        let device = context.member(device)?;
        let &ze_command_queue_desc_t {
            ordinal,
            index,
            flags,
            mode,
            priority,
            ..
        } = desc.get()?;
        known("a queue's flags", flags, 0x7)?;
        known("a queue's mode", mode, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)?;
        known(
            "a queue's priority",
            priority,
            ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
        )?;
        let mut options = device.list_options(ordinal, in_order)?;
        let hint =
            Chain::of(desc)?.find::<zex_intel_queue_copy_operations_offload_hint_exp_desc_t>();
        let has_flag = flags & ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT != 0;
        if hint.map_or(has_flag, |hint| hint.copyOffloadEnabled != 0) {
            options = options.copy_offload();
        }
        let options = options.engine(index).priority(match priority {
            ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW => rt::Priority::Low,
            ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH => rt::Priority::High,
            _ => rt::Priority::Normal,
        });
        Ok(Self {
            platform: context.platform.queue(&device.runtime, options)?,
            ordinal,
            index,
            flags,
            mode,
            priority,
        })
    }

    /// Waits for the work so far.
    #[inline(never)]
    pub fn synchronize(&self, timeout: Option<Duration>) -> Result {
        ready(self.platform.synchronize(timeout)?)
    }

    /// Ends a submission: a synchronous queue or list returns only when its work is done.
    #[inline]
    pub fn wait_if_synchronous(&self) -> Result {
        match self.is_synchronous() {
            true => self.synchronize(None),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub fn is_synchronous(&self) -> bool {
        self.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS
    }
}

pub extern "C" fn zeCommandQueueCreate(
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_command_queue_desc_t>,
    queue: Out<RawHandle<Queue>>,
) -> Code {
    call(|| {
        let (context, _) = (context.get()?, device.get()?);
        queue.create(|| Queue::new(context, device, desc, true))
    })
}

pub unsafe extern "C" fn zeCommandQueueDestroy(queue: Handle<Queue>) -> Code {
    // SAFETY: the caller gives up its handle, and no other thread uses it.
    call(|| unsafe { queue.release() })
}

pub extern "C" fn zeCommandQueueSynchronize(queue: Handle<Queue>, nanoseconds: u64) -> Code {
    call(|| queue.get()?.synchronize(timeout(nanoseconds)))
}

pub extern "C" fn zeCommandQueueGetOrdinal(queue: Handle<Queue>, ordinal: Out<u32>) -> Code {
    call(|| ordinal.set(queue.get()?.ordinal))
}

pub extern "C" fn zeCommandQueueGetIndex(queue: Handle<Queue>, index: Out<u32>) -> Code {
    call(|| index.set(queue.get()?.index))
}

pub extern "C" fn zeCommandQueueGetFlags(queue: Handle<Queue>, flags: Out<u32>) -> Code {
    call(|| flags.set(queue.get()?.flags))
}

pub extern "C" fn zeCommandQueueGetMode(queue: Handle<Queue>, mode: Out<u32>) -> Code {
    call(|| mode.set(queue.get()?.mode))
}

pub extern "C" fn zeCommandQueueGetPriority(queue: Handle<Queue>, priority: Out<u32>) -> Code {
    call(|| priority.set(queue.get()?.priority))
}
