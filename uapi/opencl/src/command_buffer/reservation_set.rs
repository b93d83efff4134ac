//! Reservation sets (`cl_mobileye_reservation_sets`), as KhronosGroup/OpenCL-Docs pull request 1463
//! has them at 696e820. The numbers and types are those of `include/cl_mobileye_reservation_sets.h`.

use std::ffi::c_void;

use opencl_sys::*;
use tilewright_fork::sync::Mutex;
use tilewright_runtime::platform::{SetId, SyncPoint};
use tilewright_runtime::{self as rt, CacheDomain};

use super::mutable::MutableCommand;
use super::record::after;
use super::{CommandBuffer, launch};
use crate::abi::{Handle, InArray, Out, RawHandle, Shared, object};
use crate::icd::{EntryPoints, extensions};
use crate::info::Answer;
use crate::kernel::{Kernel, range};
use crate::memory::{Kind, Memory};
use crate::queue::Queue;
use crate::status::{Listener, Result, call, create, fail, require};

const CL_DEVICE_RESERVATION_SET_MAX_SIZE_MOBILEYE: cl_device_info = 0x10000;
const CL_DEVICE_RESERVATION_SET_PIPE_MAX_SIZE_MOBILEYE: cl_device_info = 0x10001;
pub const CL_MEM_OBJECT_RESERVATION_SET_PIPE_MOBILEYE: cl_mem_object_type = 0x10002;
const CL_INVALID_RESERVATION_SET_MOBILEYE: cl_int = -0x10000;

type RawSet = *mut c_void;
type Create = unsafe extern "C" fn(
    cl_command_buffer_khr,
    cl_device_affinity_domain,
    cl_uint,
    *const cl_sync_point_khr,
    *mut cl_int,
) -> RawSet;
type Count = unsafe extern "C" fn(RawSet) -> cl_int;
type Record = unsafe extern "C" fn(
    RawSet,
    cl_command_queue,
    *const cl_command_properties_khr,
    cl_kernel,
    cl_uint,
    *const usize,
    *const usize,
    *const usize,
    *mut cl_sync_point_khr,
    *mut cl_mutable_command_khr,
) -> cl_int;
type CreatePipe = unsafe extern "C" fn(RawSet, cl_uint, cl_uint, *mut cl_int) -> cl_mem;

/// The set itself belongs to its command buffer, and so outlives this.
pub struct ReservationSet {
    id: SetId,
    buffer: Shared<CommandBuffer>,
}

object!(
    ReservationSet,
    "cl_reservation_set_mobileye",
    CL_INVALID_RESERVATION_SET_MOBILEYE
);

impl Listener for ReservationSet {
    fn hear(&self, why: &str) {
        self.buffer.hear(why);
    }
}

/// What a pipe's `cl_mem` holds. Its instances belong to the set too.
pub struct Pipe {
    pub runtime: rt::Pipe,
    /// The bytes of one instance's packets.
    pub size: usize,
    destructors: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Pipe {
    /// Has `destructor` called as it ends. The last to be added is called first.
    pub fn on_release(&self, destructor: impl FnOnce() + Send + 'static) {
        self.destructors.lock().push(Box::new(destructor));
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.destructors
            .get_mut()
            .drain(..)
            .rev()
            .for_each(|it| it());
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    extensions!(all:
        clCreateReservationSetMOBILEYE: Option<Create>,
        clRetainReservationSetMOBILEYE: Option<Count>,
        clReleaseReservationSetMOBILEYE: Option<Count>,
        clCommandNDRangeKernelReservationSetMOBILEYE: Option<Record>,
        clCreateReservationSetPipeMOBILEYE: Option<CreatePipe>,
    );
}

pub(super) fn device_info(device: &rt::Device, name: cl_device_info, answer: Answer) -> Result {
    let limits = device.reservation_limits();
    match name {
        CL_DEVICE_RESERVATION_SET_MAX_SIZE_MOBILEYE => answer.value(limits.max_kernels as cl_uint),
        CL_DEVICE_RESERVATION_SET_PIPE_MAX_SIZE_MOBILEYE => {
            answer.value(limits.max_pipes as cl_uint)
        }
        _ => answer.unknown(name),
    }
}

/// A tile has one cache beyond its Xe cores' own, which Intel calls L2 or L3.
fn cache_domain(domain: cl_device_affinity_domain) -> Result<CacheDomain> {
    match domain {
        CL_DEVICE_AFFINITY_DOMAIN_L1_CACHE => Ok(CacheDomain::XeCore),
        CL_DEVICE_AFFINITY_DOMAIN_L2_CACHE
        | CL_DEVICE_AFFINITY_DOMAIN_L3_CACHE
        | CL_DEVICE_AFFINITY_DOMAIN_L4_CACHE
        | CL_DEVICE_AFFINITY_DOMAIN_NUMA
        | CL_DEVICE_AFFINITY_DOMAIN_NEXT_PARTITIONABLE => Ok(CacheDomain::Tile),
        _ => Err(fail(
            CL_INVALID_VALUE,
            format_args!("{domain:#x} is not one affinity domain"),
        )),
    }
}

unsafe extern "C" fn clCreateReservationSetMOBILEYE(
    buffer: Handle<CommandBuffer>,
    domain: cl_device_affinity_domain,
    wait_count: cl_uint,
    waits: InArray<SyncPoint>,
    code: Out<cl_int>,
) -> RawHandle<ReservationSet> {
    create(buffer, code, || {
        let (buffer, domain) = (buffer.share()?, cache_domain(domain));
        let mut graph = buffer.graph.lock();
        // SAFETY: the caller passes `wait_count` sync points.
        let after = unsafe { after(&graph, wait_count, waits) }?;
        let id = graph.create_set(domain?, after)?;
        drop(graph);
        Ok(ReservationSet { id, buffer })
    })
}

/// The draft gives this call, and the next, the code of a bad command buffer.
extern "C" fn clRetainReservationSetMOBILEYE(set: Handle<ReservationSet>) -> cl_int {
    call(set, || {
        set.retain()
            .map_err(|it| it.with_code(CL_INVALID_COMMAND_BUFFER_KHR))
    })
}

unsafe extern "C" fn clReleaseReservationSetMOBILEYE(set: Handle<ReservationSet>) -> cl_int {
    call(set, || {
        // SAFETY: nothing is borrowed from the handle.
        unsafe { set.release() }.map_err(|it| it.with_code(CL_INVALID_COMMAND_BUFFER_KHR))
    })
}

unsafe extern "C" fn clCommandNDRangeKernelReservationSetMOBILEYE(
    set: Handle<ReservationSet>,
    queue: Handle<Queue>,
    properties: InArray<cl_command_properties_khr>,
    kernel: Handle<Kernel>,
    dimensions: cl_uint,
    offset: InArray<usize>,
    global: InArray<usize>,
    local: InArray<usize>,
    point: Out<SyncPoint>,
    command: Out<RawHandle<MutableCommand>>,
) -> cl_int {
    // SAFETY: the caller passes arrays of these lengths, and answers for what the kernel does.
    call(set, || unsafe {
        let ReservationSet { id, buffer } = set.get()?;
        // The draft's text demands null, but its sample passes the buffer's queue.
        require!(
            queue.is_null() || queue.share()? == buffer.queue,
            CL_INVALID_COMMAND_QUEUE,
            "the queue is neither null nor that of the set's command buffer"
        );
        buffer.graph.lock().check_open()?;
        let what = (
            kernel.share()?,
            range::read(dimensions, offset, global, local)?,
        );
        launch::record(
            buffer.as_handle(),
            properties,
            what,
            (point, command),
            |graph, launch, is_mutable| graph.add_member(*id, launch, is_mutable),
        )
    })
}

extern "C" fn clCreateReservationSetPipeMOBILEYE(
    set: Handle<ReservationSet>,
    packet_bytes: cl_uint,
    capacity: cl_uint,
    code: Out<cl_int>,
) -> RawHandle<Memory> {
    create(set, code, || {
        let ReservationSet { id, buffer } = set.get()?;
        let pipe = Pipe {
            runtime: (buffer.graph.lock()).create_pipe(*id, packet_bytes, capacity)?,
            size: packet_bytes as usize * capacity as usize,
            destructors: Mutex::default(),
        };
        let flags = CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS;
        Ok(Memory::new(
            buffer.queue.context.clone(),
            Kind::Pipe(Box::new(pipe)),
            flags,
        ))
    })
}
