//! Devices.

use std::sync::OnceLock;

use opencl_sys::*;
use tilewright_runtime as rt;
use tilewright_runtime::platform;

use crate::abi::{Handle, Out, OutArray, RawHandle, Shared, list, object};
use crate::icd::{EntryPoints, dispatch};
use crate::platform::Platform;
use crate::status::{Failure, Result, call, require};

pub struct Device {
    pub runtime: rt::Device,
}

object!(Device, "cl_device_id", CL_INVALID_DEVICE);

impl Device {
    /// The listed devices of a type, at least one. The first call opens the cards.
    pub fn of_type(wanted: cl_device_type) -> Result<&'static [Shared<Self>]> {
        static LISTED: OnceLock<Vec<Shared<Device>>> = OnceLock::new();
        const KNOWN: cl_device_type = (CL_DEVICE_TYPE_CUSTOM << 1) - 1;
        require!(
            wanted == CL_DEVICE_TYPE_ALL || wanted != 0 && wanted & !KNOWN == 0,
            CL_INVALID_DEVICE_TYPE,
            "{wanted:#x} is no type of device"
        );
        require!(
            wanted & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT) != 0,
            CL_DEVICE_NOT_FOUND,
            "the platform has only GPUs"
        );
        let opened = platform::Platform::get_quietly();
        let opened = opened.map_err(|it| Failure::from(it).with_code(CL_DEVICE_NOT_FOUND))?;
        let listed = LISTED.get_or_init(|| {
            let devices = opened.listed_devices().iter().cloned();
            Vec::from_iter(devices.map(|runtime| Shared::new(Self { runtime })))
        });
        Ok(match wanted & CL_DEVICE_TYPE_GPU {
            0 => &listed[..1],
            _ => listed,
        })
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all: clGetDeviceIDs);
}

unsafe extern "C" fn clGetDeviceIDs(
    platform: Handle<Platform>,
    wanted: cl_device_type,
    room: cl_uint,
    devices: OutArray<RawHandle<Device>>,
    count: Out<cl_uint>,
) -> cl_int {
    call((), || {
        platform.optional()?;
        let found = Device::of_type(wanted);
        let handles = Vec::from_iter(found.iter().copied().flatten().map(Shared::handle));
        // SAFETY: the caller vouches for the room.
        unsafe { list(&handles, room, devices, count) }?;
        found.map(drop)
    })
}
