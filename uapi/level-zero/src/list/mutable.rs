//! Mutable command lists (`ZE_experimental_mutable_command_list`).
//!
//! An update changes only a command's settings, since a new kernel gets its arguments in a later
//! call. Closing the list passes the changed commands on to its recording.

use std::collections::{BTreeMap, BTreeSet};

use tilewright_runtime::platform;
use tilewright_runtime::{self as rt, Append, Order};

use super::launch::counts;
use super::{Kind, List};
use crate::abi::{Chain, Handle, In, InArray, Out, Shared, Tagged};
use crate::event::Event;
use crate::kernel::Kernel;
use crate::status::{Code, Failure, Result, call, fail, known, require};
use crate::sys::*;

const KERNEL: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_INSTRUCTION;

/// What can be changed.
pub const MUTABLE_FIELDS: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS
    | ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT
    | ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_SIZE
    | ZE_MUTABLE_COMMAND_EXP_FLAG_GLOBAL_OFFSET
    | KERNEL;

type NewArgument = ze_mutable_kernel_argument_exp_desc_t;
type NewCount = ze_mutable_group_count_exp_desc_t;
type NewSize = ze_mutable_group_size_exp_desc_t;
type NewOffset = ze_mutable_global_offset_exp_desc_t;

/// A list's mutable commands. A command's identifier is its index plus one.
#[derive(Default)]
pub(super) struct Commands {
    all: Vec<Command>,
    /// The indices of those that the recording does not have as they are now.
    changed: BTreeSet<usize>,
}

struct Command {
    fields: u32,
    /// The kernels that it may change to.
    alternatives: Vec<Shared<Kernel>>,
    /// None until a launch is appended.
    launch: Option<Launch>,
}

#[derive(Clone)]
struct Launch {
    recorded: rt::MutableLaunch,
    kernel: rt::Kernel,
    groups: [u32; 3],
}

fn invalid(why: impl std::fmt::Display) -> Failure {
    fail(ZE_RESULT_ERROR_INVALID_ARGUMENT, why)
}

impl Commands {
    /// Records a launch, which is mutable if an identifier was asked for since the last.
    ///
    /// # Safety
    ///
    /// As for [`Append::launch`].
    pub unsafe fn launch(
        &mut self,
        on: &mut rt::Recorder,
        kernel: &rt::Kernel,
        groups: [u32; 3],
        cooperative: bool,
        order: Order<'_>,
    ) -> rt::Result<()> {
        let command = self.all.last_mut().filter(|it| it.launch.is_none());
        // SAFETY: the caller's promise.
        unsafe {
            let Some(command) = command else {
                return match cooperative {
                    true => on.launch_cooperative(kernel, groups, order),
                    false => on.launch(kernel, groups, order),
                };
            };
            let others: Vec<_> = command.alternatives.iter().map(|it| &*it.runtime).collect();
            let recorded = match cooperative {
                true => on.launch_cooperative_mutable(kernel, groups, order),
                false => on.launch_mutable(kernel, groups, &others, order),
            }?;
            command.launch = Some(Launch {
                recorded,
                kernel: kernel.clone(),
                groups,
            });
        }
        Ok(())
    }

    /// Passes the changes on to the list's `recording`.
    pub fn apply(&mut self, recording: &rt::Recording) -> Result {
        if self.changed.is_empty() {
            return Ok(());
        }
        let launches = (self.changed.iter()).filter_map(|&index| self.all[index].launch.as_ref());
        let changes: Vec<_> = launches
            .map(|it| (it.recorded, &it.kernel, it.groups))
            .collect();
        // SAFETY: what a kernel does is the Level Zero program's responsibility.
        unsafe { recording.update(&changes) }?;
        self.changed.clear();
        Ok(())
    }
}

/// Copies of the commands that one call changes, so that a refusal changes none.
struct Edit<'a> {
    commands: &'a Commands,
    launches: BTreeMap<usize, Launch>,
}

impl Edit<'_> {
    /// The launch with this identifier, if its `field`, which an error calls `name`, may change.
    fn launch(&mut self, id: u64, field: u32, name: &str) -> Result<&mut Launch> {
        let index = id.wrapping_sub(1) as usize;
        let Some(Command {
            fields,
            launch: Some(launch),
            ..
        }) = self.commands.all.get(index)
        else {
            return Err(invalid(format_args!(
                "the list has no launch with identifier {id}"
            )));
        };
        require!(
            fields & field != 0,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the flags of command {id} do not allow a change of its {name}"
        );
        Ok(self.launches.entry(index).or_insert_with(|| launch.clone()))
    }

    /// Makes the change that the first structure of `link` describes.
    ///
    /// # Safety
    ///
    /// The structure's pointers must be as the specification says.
    unsafe fn follow(&mut self, link: Chain) -> Result {
        if let Some(new) = link.first::<NewArgument>() {
            let field = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS;
            let kernel = &mut self.launch(new.commandId, field, "arguments")?.kernel;
            let (index, value) = (new.argIndex as usize, new.pArgValue.cast());
            // SAFETY: the caller's promise.
            unsafe { platform::set_argument(kernel, index, new.argSize, value) }
                .map_err(invalid)?;
        } else if let Some(new) = link.first::<NewCount>() {
            let field = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT;
            // SAFETY: the caller's promise.
            let groups = *counts(unsafe { In::new(new.pGroupCount) }.get()?);
            self.launch(new.commandId, field, "group count")?.groups = groups;
        } else if let Some(new) = link.first::<NewSize>() {
            let field = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_SIZE;
            let kernel = &mut self.launch(new.commandId, field, "group size")?.kernel;
            kernel.set_group_size([new.groupSizeX, new.groupSizeY, new.groupSizeZ])?;
        } else if let Some(new) = link.first::<NewOffset>() {
            let field = ZE_MUTABLE_COMMAND_EXP_FLAG_GLOBAL_OFFSET;
            let kernel = &mut self.launch(new.commandId, field, "global offset")?.kernel;
            kernel.set_global_offset([new.offsetX, new.offsetY, new.offsetZ]);
        }
        Ok(())
    }
}

impl List {
    fn with_mutable_commands(&self, body: impl FnOnce(&mut Commands) -> Result) -> Result {
        match &self.kind {
            Kind::Regular {
                mutable: Some(commands),
                ..
            } => body(&mut commands.lock()),
            _ => Err(invalid(
                "the list was not made with ze_mutable_command_list_exp_desc_t",
            )),
        }
    }

    /// Makes all the changes of `change`, or none.
    fn edit(&self, change: impl FnOnce(&mut Edit) -> Result) -> Result {
        self.with_mutable_commands(|commands| {
            let mut edit = Edit {
                commands,
                launches: BTreeMap::new(),
            };
            change(&mut edit)?;
            for (index, launch) in edit.launches {
                commands.all[index].launch = Some(launch);
                commands.changed.insert(index);
            }
            Ok(())
        })
    }
}

pub extern "C" fn zeCommandListIsMutableExp(list: Handle<List>, answer: Out<u8>) -> Code {
    call(|| {
        let kind = &list.get()?.kind;
        answer.set(matches!(kind, Kind::Regular { mutable, .. } if mutable.is_some()).into())
    })
}

pub extern "C" fn zeCommandListGetNextCommandIdExp(
    list: Handle<List>,
    desc: In<ze_mutable_command_id_exp_desc_t>,
    id: Out<u64>,
) -> Code {
    call(|| next_id(list.get()?, desc.get()?.flags, &[], id))
}

pub unsafe extern "C" fn zeCommandListGetNextCommandIdWithKernelsExp(
    list: Handle<List>,
    desc: In<ze_mutable_command_id_exp_desc_t>,
    count: u32,
    kernels: InArray<Handle<Kernel>>,
    id: Out<u64>,
) -> Code {
    call(|| {
        // SAFETY: the caller passes `count` kernels.
        let kernels = unsafe { kernels.get(count as usize) }?;
        next_id(list.get()?, desc.get()?.flags, kernels, id)
    })
}

fn next_id(list: &List, flags: u32, kernels: &[Handle<Kernel>], id: Out<u64>) -> Result {
    let id = id.required()?;
    known("a mutable command's flags", flags, 0xff)?;
    require!(
        flags & !MUTABLE_FIELDS == 0,
        ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
        "a command's events and graph arguments cannot be changed"
    );
    require!(
        flags & KERNEL == 0 || !kernels.is_empty(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "a command whose kernel may change needs a list of kernels"
    );
    let alternatives = kernels.iter().map(|kernel| {
        kernel.get()?.scope.check_device(&list.device)?;
        kernel.share()
    });
    let alternatives = alternatives.collect::<Result<_>>()?;
    if let Kind::Regular { state, .. } = &list.kind {
        state.lock().recorder()?;
    }
    list.with_mutable_commands(|commands| {
        commands.all.push(Command {
            fields: match flags {
                0 => MUTABLE_FIELDS & !KERNEL,
                _ => flags,
            },
            alternatives,
            launch: None,
        });
        id.set(commands.all.len() as u64);
        Ok(())
    })
}

pub unsafe extern "C" fn zeCommandListUpdateMutableCommandsExp(
    list: Handle<List>,
    desc: In<ze_mutable_commands_exp_desc_t>,
) -> Code {
    call(|| {
        let (list, chain) = (list.get()?, Chain::of(desc)?);
        let known = [
            NewArgument::STYPE,
            NewCount::STYPE,
            NewSize::STYPE,
            NewOffset::STYPE,
        ];
        chain.allow_only(&known)?;
        let mut links = chain.tails();
        // SAFETY: the caller passes such structures.
        list.edit(|edit| links.try_for_each(|link| unsafe { edit.follow(link) }))
    })
}

pub unsafe extern "C" fn zeCommandListUpdateMutableCommandKernelsExp(
    list: Handle<List>,
    count: u32,
    ids: InArray<u64>,
    kernels: InArray<Handle<Kernel>>,
) -> Code {
    call(|| {
        let (list, count) = (list.get()?, count as usize);
        // SAFETY: the caller passes `count` of each.
        let (ids, kernels) =
            unsafe { (ids.required()?.get(count)?, kernels.required()?.get(count)?) };
        list.edit(|edit| {
            for (&id, kernel) in ids.iter().zip(kernels) {
                let (commands, kernel) = (edit.commands, kernel.get()?);
                let launch = edit.launch(id, KERNEL, "kernel")?;
                let alternatives = &commands.all[id as usize - 1].alternatives;
                require!(
                    alternatives.iter().any(|it| std::ptr::eq(&**it, kernel)),
                    ZE_RESULT_ERROR_INVALID_KERNEL_HANDLE,
                    "kernel `{}` is not among those that were listed for command {id}",
                    kernel.runtime.name()
                );
                launch.kernel = rt::Kernel::clone(&kernel.runtime);
            }
            Ok(())
        })
    })
}

/// SYCL's adapter uses none of the extension unless it finds all its functions.
fn refuse_events(list: Handle<List>) -> Code {
    call(|| {
        list.get()?;
        let why =
            "a command's events cannot be changed; see ze_mutable_command_list_exp_properties_t";
        Err(fail(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, why))
    })
}

pub extern "C" fn zeCommandListUpdateMutableCommandSignalEventExp(
    list: Handle<List>,
    _id: u64,
    _signal: Handle<Event>,
) -> Code {
    refuse_events(list)
}

pub extern "C" fn zeCommandListUpdateMutableCommandWaitEventsExp(
    list: Handle<List>,
    _id: u64,
    _count: u32,
    _waits: InArray<Handle<Event>>,
) -> Code {
    refuse_events(list)
}
