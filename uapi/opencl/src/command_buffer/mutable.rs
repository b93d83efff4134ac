//! Changing recorded launches (`cl_khr_command_buffer_mutable_dispatch`).

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use opencl_sys::*;
use tilewright_fork::sync::Mutex;
use tilewright_runtime::platform::{Graph, Launch, LaunchId, NdRange};

use super::{CommandBuffer, counted};
use crate::abi::{Handle, InArray, Out, OutArray, Properties, RawHandle, Shared, object};
use crate::icd::{EntryPoints, extensions};
use crate::info::Answer;
use crate::kernel::{Kernel, argument, exec_info, range};
use crate::queue::Queue;
use crate::status::{Listener, Result, call, require};

/// What can be changed: all that the extension has.
pub(super) const FIELDS: cl_mutable_dispatch_fields_khr = CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR
    | CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR
    | CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR
    | CL_MUTABLE_DISPATCH_ARGUMENTS_KHR
    | CL_MUTABLE_DISPATCH_EXEC_INFO_KHR;
/// What a program may promise. Nothing here depends on that.
pub(super) const ASSERTS: cl_mutable_dispatch_asserts_khr =
    CL_MUTABLE_DISPATCH_ASSERT_NO_ADDITIONAL_WORK_GROUPS_KHR;

/// A recorded launch. Only its command buffer holds it.
pub struct MutableCommand {
    pub(super) graph: Arc<Mutex<Graph>>,
    pub(super) id: LaunchId,
    pub(super) fields: cl_mutable_dispatch_fields_khr,
    pub(super) properties: Properties<cl_command_properties_khr>,
    pub(super) buffer: RawHandle<CommandBuffer>,
    pub(super) kernel: Shared<Kernel>,
    pub(super) queue: Shared<Queue>,
}

object!(
    MutableCommand,
    "cl_mutable_command_khr",
    CL_INVALID_MUTABLE_COMMAND_KHR
);

impl Listener for MutableCommand {
    fn hear(&self, why: &str) {
        self.queue.hear(why);
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    extensions!(all:
        clUpdateMutableCommandsKHR: clUpdateMutableCommandsKHR_t,
        clGetMutableCommandInfoKHR: clGetMutableCommandInfoKHR_t,
    );
}

impl MutableCommand {
    fn check_fields(&self, config: &cl_mutable_dispatch_config_khr) -> Result {
        let has_arguments = config.num_args > 0 || config.num_svm_args > 0;
        for (is_changed, field, name) in [
            (
                !config.global_work_offset.is_null(),
                CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR,
                "offset",
            ),
            (
                !config.global_work_size.is_null(),
                CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR,
                "global size",
            ),
            (
                !config.local_work_size.is_null(),
                CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR,
                "local size",
            ),
            (
                has_arguments,
                CL_MUTABLE_DISPATCH_ARGUMENTS_KHR,
                "arguments",
            ),
            (
                config.num_exec_infos > 0,
                CL_MUTABLE_DISPATCH_EXEC_INFO_KHR,
                "execution info",
            ),
        ] {
            require!(
                !is_changed || self.fields & field != 0,
                CL_INVALID_OPERATION,
                "the command's updatable fields do not include its {name}"
            );
        }
        Ok(())
    }

    /// Makes the changes of `config` to a copy of its `launch`.
    ///
    /// # Safety
    ///
    /// The pointers in `config` must be as the specification says.
    unsafe fn change(
        &self,
        launch: &mut Launch,
        config: &cl_mutable_dispatch_config_khr,
    ) -> Result {
        self.check_fields(config)?;
        // SAFETY: the caller's promise.
        unsafe {
            let values = InArray::new(config.arg_list);
            for new in counted("the list of arguments", values, config.num_args)? {
                let (index, context) = (new.arg_index as usize, &self.queue.context);
                let value = new.arg_value.cast();
                let value = argument::read(launch.kernel(), context, index, new.arg_size, value)?;
                launch.set_argument(index, value)?;
            }
            let pointers = InArray::new(config.arg_svm_list);
            for new in counted("the list of SVM arguments", pointers, config.num_svm_args)? {
                let index = new.arg_index as usize;
                let value = argument::pointer(launch.kernel(), index, new.arg_value.cast())?;
                launch.set_argument(index, value)?;
            }
            let settings = InArray::new(config.exec_info_list);
            for new in counted(
                "the list of execution info",
                settings,
                config.num_exec_infos,
            )? {
                if exec_info::read(new.param_name, new.param_value_size, new.param_value.cast())? {
                    launch.allow_indirect_host_access();
                }
            }
            change_range(launch, config)
        }
    }
}

/// # Safety
///
/// The arrays of sizes in `config` must be null, or as long as the launch has dimensions.
unsafe fn change_range(launch: &mut Launch, config: &cl_mutable_dispatch_config_khr) -> Result {
    let (old, dimensions) = (launch.range(), launch.range().dimensions.into());
    require!(
        [0, dimensions].contains(&config.work_dim),
        CL_INVALID_OPERATION,
        "the launch has {dimensions} dimensions, which cannot change to {}",
        config.work_dim
    );
    // SAFETY: the caller's promise.
    let read = |array, beyond| unsafe { range::axes(dimensions, InArray::new(array), beyond) };
    let new = NdRange {
        offset: read(config.global_work_offset, 0).unwrap_or(old.offset),
        global: read(config.global_work_size, 1).unwrap_or(old.global),
        local: read(config.local_work_size, 1).or(old.local),
        ..old
    };
    let was_uniform = launch.is_uniform();
    launch.set_range(new)?;
    require!(
        launch.is_uniform() == was_uniform,
        CL_INVALID_OPERATION,
        "an update cannot change whether a launch's work-groups are uniform"
    );
    Ok(())
}

unsafe extern "C" fn clUpdateMutableCommandsKHR(
    buffer: Handle<CommandBuffer>,
    count: cl_uint,
    types: InArray<cl_command_buffer_update_type_khr>,
    configs: InArray<*const c_void>,
) -> cl_int {
    call(buffer, || {
        let buffer = buffer.get()?;
        let mut graph = buffer.graph.lock();
        graph.check_finalized()?;
        require!(
            buffer.is_mutable,
            CL_INVALID_OPERATION,
            "the command buffer was made without CL_COMMAND_BUFFER_MUTABLE_KHR"
        );
        // SAFETY: the caller passes `count` of each.
        let types = unsafe { counted("the list of types", types, count) }?;
        // SAFETY: as above.
        let configs = unsafe { counted("the list of changes", configs, count) }?;
        let mut changes = BTreeMap::new();
        for (&kind, &config) in types.iter().zip(configs) {
            require!(
                kind == CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR,
                CL_INVALID_VALUE,
                "there is no type of change {kind:#x}"
            );
            require!(!config.is_null(), CL_INVALID_VALUE, "a change is null");
            // SAFETY: that is the type which the caller has named.
            let config = unsafe { &*config.cast::<cl_mutable_dispatch_config_khr>() };
            // SAFETY: the caller passes a handle there.
            let command = unsafe { Handle::<MutableCommand>::from_ptr(config.command) }.get()?;
            require!(
                Arc::ptr_eq(&command.graph, &buffer.graph),
                CL_INVALID_MUTABLE_COMMAND_KHR,
                "the command belongs to another command buffer"
            );
            let launch = changes.entry(command.id);
            let launch = launch.or_insert_with(|| graph.launch(command.id).clone());
            // SAFETY: the caller passes arrays of the lengths that the structure gives.
            unsafe { command.change(launch, config) }?;
        }
        // SAFETY: the program answers for what its kernels do.
        Ok(unsafe { graph.update(changes) }?)
    })
}

unsafe extern "C" fn clGetMutableCommandInfoKHR(
    handle: Handle<MutableCommand>,
    name: cl_mutable_command_info_khr,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (command, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let range = command.graph.lock().launch(command.id).range();
        let axes = ..usize::from(range.dimensions);
        match name {
            CL_MUTABLE_COMMAND_COMMAND_QUEUE_KHR => answer.value(command.queue.handle()),
            CL_MUTABLE_COMMAND_COMMAND_BUFFER_KHR => answer.value(command.buffer),
            CL_MUTABLE_COMMAND_COMMAND_TYPE_KHR => answer.value(CL_COMMAND_NDRANGE_KERNEL),
            CL_MUTABLE_COMMAND_PROPERTIES_ARRAY_KHR => answer.array(command.properties.as_slice()),
            CL_MUTABLE_DISPATCH_KERNEL_KHR => answer.value(command.kernel.handle()),
            CL_MUTABLE_DISPATCH_DIMENSIONS_KHR => answer.value(cl_uint::from(range.dimensions)),
            CL_MUTABLE_DISPATCH_GLOBAL_WORK_OFFSET_KHR => answer.array(&range.offset[axes]),
            CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR => answer.array(&range.global[axes]),
            CL_MUTABLE_DISPATCH_LOCAL_WORK_SIZE_KHR => {
                answer.array(&range.local.unwrap_or_default()[axes])
            }
            _ => answer.unknown(name),
        }
    })
}
