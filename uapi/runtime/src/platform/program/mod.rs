//! Programs: a source, a SPIR-V module or binaries, and what has been built of them for each device.

mod binary;
mod options;
mod prelude;
mod steps;

use std::sync::Arc;

use tilewright_fork::sync::{Mutex, MutexGuard};

use super::error::{Cause, Error, Result, require};
use crate::{Context, Device, ErrorKind, Header, Module, Spirv};
pub use binary::{Binary, BinaryKind};
use options::Options;
use steps::{Built, Unit};

/// A call that the program's origin or state rules out.
const REFUSED: Cause = Cause::Runtime(ErrorKind::Unsupported);
const BAD_BINARY: Cause = Cause::Runtime(ErrorKind::InvalidModule);
const BAD_OPTIONS: Cause = Cause::Runtime(ErrorKind::InvalidOption);
const BUILD_FAILED: Cause = Cause::Runtime(ErrorKind::BuildFailed);

/// A device to build for.
#[derive(Clone)]
pub struct BuildTarget {
    /// The device.
    pub device: Device,
    /// The extensions and OpenCL C features that the device reports. Sources see macros for no
    /// others.
    pub reported: Vec<&'static str>,
}

/// How the last build, compilation or link for a device has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BuildStatus {
    /// There has been none.
    #[default]
    NotStarted,
    /// Another thread is at it.
    InProgress,
    /// The log says why.
    Failed,
    /// There is a binary.
    Succeeded,
}

/// A loaded executable.
#[derive(Clone)]
pub struct Executable {
    /// Its kernels print to `stdout`.
    pub module: Module,
    /// Whether a launch's global size need not be a multiple of its group size.
    pub allows_non_uniform: bool,
}

/// What a program holds for one device.
#[derive(Clone, Default)]
pub struct Build {
    /// That of the last build, compilation or link.
    pub status: BuildStatus,
    /// Its options, as they were given.
    pub options: String,
    /// The compiler's messages.
    pub log: String,
    /// Its result, or what the program was made from.
    pub binary: Option<Binary>,
    /// The binary in the device's memory, once it is built or linked as an executable.
    pub executable: Option<Executable>,
}

enum Input {
    Source(Vec<u8>),
    Spirv {
        file: Vec<u8>,
        specialised: Mutex<Spirv>,
    },
    Binaries,
    Link,
}

/// A program. Any thread may use it, and no lock is held while the compiler runs.
pub struct Program {
    address_space: Context,
    input: Input,
    devices: Vec<Device>,
    /// One for each of `devices`.
    builds: Mutex<Vec<Build>>,
    /// Each [`Attachment`] has a clone.
    attachments: Arc<()>,
}

/// A kernel's hold on its program, which cannot be built again while there is one.
#[derive(Clone)]
pub struct Attachment {
    executables: Arc<[Executable]>,
    _count: Arc<()>,
}

impl Attachment {
    /// One for each device that the program is built for. There is at least one.
    pub fn executables(&self) -> &[Executable] {
        &self.executables
    }

    /// The one that `device` runs: its own, or else its card's.
    pub fn executable(&self, device: &Device) -> Option<&Executable> {
        let of =
            |device: &Device| (self.executables.iter()).find(|it| it.module.device() == device);
        of(device).or_else(|| of(&device.root_device()?))
    }
}

impl Program {
    fn new(address_space: &Context, devices: Vec<Device>, input: Input) -> Self {
        Self {
            address_space: address_space.clone(),
            input,
            builds: Mutex::new(vec![Build::default(); devices.len()]),
            devices,
            attachments: Arc::default(),
        }
    }

    /// A program of OpenCL C, which need not be UTF-8.
    pub fn from_source(address_space: &Context, devices: Vec<Device>, text: Vec<u8>) -> Self {
        Self::new(address_space, devices, Input::Source(text))
    }

    /// A program of the SPIR-V module in `file`.
    pub fn from_spirv(address_space: &Context, devices: Vec<Device>, file: &[u8]) -> Result<Self> {
        let input = Input::Spirv {
            specialised: Mutex::new(Spirv::new(file)?),
            file: file.to_vec(),
        };
        Ok(Self::new(address_space, devices, input))
    }

    /// A program of a binary for each device.
    pub fn from_binaries(address_space: &Context, binaries: Vec<(Device, Binary)>) -> Self {
        let (devices, binaries): (_, Vec<_>) = binaries.into_iter().unzip();
        let mut program = Self::new(address_space, devices, Input::Binaries);
        for (build, binary) in program.builds.get_mut().iter_mut().zip(binaries) {
            build.binary = Some(binary);
        }
        program
    }

    /// The devices that it can be built for.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The OpenCL C that it was made from.
    pub fn source(&self) -> Option<&[u8]> {
        match &self.input {
            Input::Source(text) => Some(text),
            _ => None,
        }
    }

    /// The SPIR-V that it was made from.
    pub fn spirv(&self) -> Option<&[u8]> {
        match &self.input {
            Input::Spirv { file, .. } => Some(file),
            _ => None,
        }
    }

    /// The module that the next build compiles, for setting its specialisation constants.
    pub fn specialised(&self) -> Option<MutexGuard<'_, Spirv>> {
        match &self.input {
            Input::Spirv { specialised, .. } => Some(specialised.lock()),
            _ => None,
        }
    }

    /// What it holds now for each of its [devices](Self::devices).
    pub fn builds(&self) -> Vec<Build> {
        self.builds.lock().clone()
    }

    /// What holds for the device with this index: its own build, or else that of its card.
    pub fn build_in_force(&self, index: usize) -> Build {
        let builds = self.builds.lock();
        let card = (self.devices[index].root_device()).and_then(|card| self.index(&card));
        let mut candidates = [index].into_iter().chain(card);
        let started = candidates.find(|&it| builds[it].status != BuildStatus::NotStarted);
        builds[started.unwrap_or(index)].clone()
    }

    /// Its executables, for a new kernel.
    pub fn attach(&self) -> Result<Attachment> {
        let builds = self.builds.lock();
        let executables = builds.iter().filter_map(|it| it.executable.clone());
        let executables: Arc<[_]> = executables.collect();
        require!(
            !executables.is_empty(),
            REFUSED,
            "the program has not been built as an executable for any device"
        );
        Ok(Attachment {
            executables,
            _count: self.attachments.clone(),
        })
    }

    /// Compiles and links it, and loads the result, for each of `targets`.
    ///
    /// The outer error means that the build could not begin, and has changed nothing. The inner one
    /// is the first device's that failed, and is in its log too.
    pub fn build(&self, targets: &[BuildTarget], options: &str) -> Result<Result<()>> {
        require!(
            !matches!(self.input, Input::Link),
            REFUSED,
            "a program that the linker made cannot be built again"
        );
        let unit = self.unit(&[]);
        self.run(targets, options, |target, options, old| match &unit {
            Some(unit) => steps::build(unit, target, options),
            None => {
                let binary = old.expect("a program of binaries keeps one for each device");
                steps::finish(binary, &target.device, options)
            }
        })
    }

    /// Compiles it to an object for each of `targets`. The errors are [`Self::build`]'s.
    pub fn compile(
        &self,
        targets: &[BuildTarget],
        options: &str,
        headers: &[Header],
    ) -> Result<Result<()>> {
        let unit = (self.unit(headers))
            .ok_or_else(|| REFUSED.because("the program has no source or SPIR-V to compile"))?;
        self.run(targets, options, |target, options, _| {
            steps::compile(&unit, target, options)
        })
    }

    /// Links the objects and libraries of `inputs`, for those of `targets` that they have any for.
    /// The errors are [`Self::build`]'s.
    pub fn link(
        address_space: &Context,
        targets: &[BuildTarget],
        options: &str,
        inputs: &[&Self],
    ) -> Result<(Self, Result<()>)> {
        Options::parse(options)?.check_for_link()?;
        let mut jobs = Vec::new();
        for target in targets {
            let device = &target.device;
            let binaries = inputs
                .iter()
                .filter_map(|it| it.linkable(device).transpose());
            let binaries = binaries.collect::<Result<Vec<_>>>()?;
            require!(
                [0, inputs.len()].contains(&binaries.len()),
                REFUSED,
                "only {} of the {} programs to link are objects or libraries for {device}",
                binaries.len(),
                inputs.len()
            );
            jobs.extend((!binaries.is_empty()).then_some((target.clone(), binaries)));
        }
        require!(
            !jobs.is_empty(),
            REFUSED,
            "none of the programs to link is an object or a library for these devices"
        );
        let devices = targets.iter().map(|it| it.device.clone()).collect();
        let program = Self::new(address_space, devices, Input::Link);
        let mut outcome = Ok(());
        while let Some((_, binaries)) = jobs.first().cloned() {
            let alike = jobs.extract_if(.., |(_, others)| *others == binaries);
            let targets: Vec<_> = alike.map(|(target, _)| target).collect();
            let linked = program.run(&targets, options, |target, options, _| {
                steps::link(&binaries, &target.device, options)
            });
            outcome = outcome.and(linked?);
        }
        Ok((program, outcome))
    }

    fn unit<'a>(&'a self, headers: &'a [Header]) -> Option<Unit<'a>> {
        match &self.input {
            Input::Source(text) => Some(Unit::Source { text, headers }),
            Input::Spirv { specialised, .. } => Some(Unit::Spirv(specialised.lock().clone())),
            Input::Binaries | Input::Link => None,
        }
    }

    fn index(&self, device: &Device) -> Option<usize> {
        self.devices.iter().position(|it| it == device)
    }

    /// Its object or library for `device`, or else for the device's card.
    fn linkable(&self, device: &Device) -> Result<Option<Binary>> {
        let builds = self.builds.lock();
        let devices = [Some(device.clone()), device.root_device()];
        for index in devices.iter().flatten().filter_map(|it| self.index(it)) {
            check_idle(&builds[index], device)?;
            if let Some(binary) = &builds[index].binary {
                return Ok(Some(binary.clone()).filter(|it| it.kind() != BinaryKind::Executable));
            }
        }
        Ok(None)
    }

    /// Takes `step` once for each kind of device among `targets`, and gives each its result. The
    /// step gets the binary that the program was made from, if any.
    fn run(
        &self,
        targets: &[BuildTarget],
        options: &str,
        step: impl Fn(&BuildTarget, &Options, Option<&Binary>) -> Result<Built>,
    ) -> Result<Result<()>> {
        let jobs = self.begin(targets, options)?;
        let options = Options::parse(options);
        let (mut results, mut outcome) = (Vec::<(&Job, Result<Built>)>::new(), Ok(()));
        for job in &jobs {
            let result = match results.iter().find(|(other, _)| other.is_like(job)) {
                Some((_, result)) => result.clone(),
                None => (options.as_ref().map_err(Error::clone))
                    .and_then(|options| step(job.target, options, job.given.as_ref())),
            };
            outcome = outcome.and(self.end(job, result.clone()));
            results.push((job, result));
        }
        Ok(outcome)
    }

    /// Marks the targets' builds as in progress, unless one of them cannot begin.
    fn begin<'a>(&self, targets: &'a [BuildTarget], options: &str) -> Result<Vec<Job<'a>>> {
        let mut builds = self.builds.lock();
        let kernels = Arc::strong_count(&self.attachments) - 1;
        require!(
            kernels == 0,
            REFUSED,
            "the program cannot be built while it has kernels; release all {kernels} first"
        );
        let mut jobs = Vec::<Job>::new();
        for target in targets {
            let device = &target.device;
            let index = self.index(device).ok_or_else(|| {
                Cause::INVALID_ARGUMENT.because(format_args!("the program is not for {device}"))
            })?;
            check_idle(&builds[index], device)?;
            let given =
                (builds[index].binary.clone()).filter(|_| matches!(self.input, Input::Binaries));
            if jobs.iter().all(|job| job.index != index) {
                jobs.push(Job {
                    target,
                    index,
                    given,
                });
            }
        }
        let replace = |job: &Job| {
            let new = Build {
                status: BuildStatus::InProgress,
                options: options.to_owned(),
                binary: job.given.clone(),
                ..Build::default()
            };
            std::mem::replace(&mut builds[job.index], new)
        };
        // Freeing a module takes the runtime's locks, so ours is released first.
        let _old: Vec<_> = jobs.iter().map(replace).collect();
        drop(builds);
        Ok(jobs)
    }

    /// Loads an executable, and records how the job went.
    fn end(&self, job: &Job, result: Result<Built>) -> Result<()> {
        let loaded = result.and_then(|built| {
            let executable = steps::load(&built, &self.address_space, &job.target.device)?;
            Ok((built, executable))
        });
        let build = &mut self.builds.lock()[job.index];
        match loaded {
            Ok((built, executable)) => {
                (build.status, build.log) = (BuildStatus::Succeeded, built.log);
                (build.binary, build.executable) = (Some(built.binary), executable);
                Ok(())
            }
            Err(error) => {
                (build.status, build.log) = (BuildStatus::Failed, error.to_string());
                Err(error)
            }
        }
    }
}

/// One device's part of a build, compilation or link.
struct Job<'a> {
    target: &'a BuildTarget,
    /// The device's place among the program's.
    index: usize,
    /// The binary, in a program that is made of them.
    given: Option<Binary>,
}

impl Job<'_> {
    /// Whether the compiler would get the same input for both.
    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.target, other.target);
        ours.device.compiler_target() == theirs.device.compiler_target()
            && ours.reported == theirs.reported
            && self.given == other.given
    }
}

fn check_idle(build: &Build, device: &Device) -> Result<()> {
    require!(
        build.status != BuildStatus::InProgress,
        REFUSED,
        "another thread is still building the program for {device}"
    );
    Ok(())
}
