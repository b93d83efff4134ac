//! A real card, lent by Linux's vfio-pci (Linux Documentation/driver-api/vfio.rst and
//! include/uapi/linux/vfio.h).

mod ioctl;
mod memlock;

use std::fs;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::RLIM_INFINITY;
use nix::sys::uio::{pread, pwrite};
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_BAR2_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_REGION_INFO_FLAG_MMAP,
};
use vfio_ioctls::{VfioContainer, VfioDevice, VfioError};

use crate::address::{Iova, VramAddress};
use crate::bus::{Bar, Bus, DmaRoom};
use crate::error::{Error, Result};
use crate::fork::{HiddenFromChildren, Process};
use crate::host_memory::HostMemory;
use crate::interrupt_line::{InterruptLine, Wakeup, borrow};
use crate::mapping::Mapping;
use crate::options::Options;
use crate::pci;
use crate::size::Bytes;

/// Allocating the pages of more takes milliseconds.
const LARGE_MAPPING: usize = 4 << 20;

/// A card in a VFIO container of its own. Dropping it resets the card.
pub struct VfioBus {
    name: String,
    owner: Process,
    opened: Instant,
    iova_ranges: Vec<RangeInclusive<u64>>,
    // The rest are dropped in this order, and the device cannot close while it is mapped.
    registers: Mapping,
    vram: Mapping,
    _hidden: HiddenFromChildren,
    device: VfioDevice,
    container: Arc<VfioContainer>,
    line: InterruptLine,
}

impl VfioBus {
    /// Opens a GPU, which resets it. A device that is no GPU of ours is refused untouched.
    pub fn open(gpu: &pci::Device, options: &Options) -> Result<Self> {
        gpu.platform(options)?;
        let group = gpu.iommu_group()?;
        gpu.check_bound()?;
        if !gpu.group_conflicts().is_empty() {
            return Err(gpu.group_not_viable(group));
        }

        let _stdio = tilewright_fork::reserve_stdio();
        let explain = |error| explain_open(error, gpu, group);
        let container = Arc::new(VfioContainer::new(None).map_err(explain)?);
        let device = VfioDevice::new(&gpu.path, container.clone(), false).map_err(explain)?;
        let line = InterruptLine::new()?;
        let descriptors = [
            container.as_raw_fd(),
            device.as_raw_fd(),
            line.interrupt.as_raw_fd(),
            line.wakeup.as_raw_fd(),
        ];
        Ok(Self {
            name: gpu.address.to_string(),
            owner: Process::current(),
            opened: Instant::now(),
            iova_ranges: ioctl::iova_ranges(borrow(&*container))
                .map(|ranges| gpu.routable(ranges))
                .map_err(|errno| Error::system("ask the IOMMU for its address ranges", errno))?,
            registers: map_bar(&device, VFIO_PCI_BAR0_REGION_INDEX)?,
            vram: map_bar(&device, VFIO_PCI_BAR2_REGION_INDEX)?,
            _hidden: HiddenFromChildren::new(
                descriptors.into_iter().chain(group_descriptor(group)),
            )
            .map_err(|cause| Error::system("open /dev/null", cause))?,
            device,
            container,
            line,
        })
    }

    fn config_offset(&self, offset: u16) -> i64 {
        (self.device.get_region_offset(VFIO_PCI_CONFIG_REGION_INDEX) + u64::from(offset)) as i64
    }
}

impl Bus for VfioBus {
    fn name(&self) -> &str {
        &self.name
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.check()?;
        let length = data.len();
        whole(
            pread(borrow(&self.device), data, self.config_offset(offset)),
            length,
        )
        .map_err(|errno| Error::system("read configuration space", errno))
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.check()?;
        whole(
            pwrite(borrow(&self.device), data, self.config_offset(offset)),
            data.len(),
        )
        .map_err(|errno| Error::system("write configuration space", errno))
    }

    fn bar_size(&self, bar: Bar) -> u64 {
        match bar {
            Bar::Registers => self.registers.size() as u64,
            Bar::Vram => self.vram.size() as u64,
        }
    }

    fn read_register(&self, offset: u32) -> Result<u32> {
        self.check()?;
        let mut word = [0; 4];
        self.registers.read(offset as usize, &mut word);
        Ok(u32::from_le_bytes(word))
    }

    fn write_register(&self, offset: u32, value: u32) -> Result<()> {
        self.check()?;
        self.registers.write(offset as usize, &value.to_le_bytes());
        Ok(())
    }

    fn write_ggtt(&self, offset: u32, entries: &[u64]) -> Result<()> {
        self.check()?;
        self.registers
            .write(offset as usize, zerocopy::IntoBytes::as_bytes(entries));
        Ok(())
    }

    fn read_vram(&self, address: VramAddress, data: &mut [u8]) -> Result<()> {
        self.check()?;
        self.vram.read(address.get() as usize, data);
        Ok(())
    }

    fn write_vram(&self, address: VramAddress, data: &[u8]) -> Result<()> {
        self.check()?;
        self.vram.write(address.get() as usize, data);
        Ok(())
    }

    fn write_vram_lines(&self, address: VramAddress, lines: &[crate::Line]) -> Result<()> {
        self.check()?;
        self.vram.write_lines(address.get() as usize, lines);
        Ok(())
    }

    fn iova_ranges(&self) -> Vec<RangeInclusive<u64>> {
        self.iova_ranges.clone()
    }

    fn dma_room(&self) -> Result<DmaRoom> {
        self.check()?;
        let mappings = ioctl::mappings_left(borrow(&*self.container))
            .map_err(|errno| Error::system("ask the IOMMU how many mappings it takes", errno))?;
        Ok(DmaRoom {
            mappings: Some(mappings.into()),
            pinned_bytes: memlock::room(),
        })
    }

    fn map_dma(&self, iova: Iova, memory: &Arc<HostMemory>) -> Result<()> {
        self.check()?;
        // VFIO would allocate the pages under a lock that every other mapping waits for (Linux
        // drivers/vfio/vfio_iommu_type1.c, `vfio_dma_do_map`). It reports what fails here.
        if memory.size() > LARGE_MAPPING
            && memlock::room().is_none_or(|it| it >= memory.size() as u64)
        {
            memory.populate();
        }
        // SAFETY: `HostMemory` hands out no reference to its contents, so the card may write them at
        // any time. The kernel pins the pages themselves, which so outlive our mapping if need be.
        let mapped = unsafe {
            self.container
                .vfio_dma_map(iova.get(), memory.size(), memory.as_ptr())
        };
        let size = Bytes(memory.size() as u64);
        mapped.map_err(|error| explain_pinning(cause(error), size, memlock::limit()))
    }

    fn unmap_dma(&self, iova: Iova, size: u64) -> Result<()> {
        self.check()?;
        (self.container.vfio_dma_unmap(iova.get(), size as usize))
            .map_err(|error| Error::system("unpin host memory", cause(error)))
    }

    fn enable_interrupt(&self) -> Result<()> {
        self.check()?;
        self.device
            .enable_msi(vec![&self.line.interrupt])
            .map_err(|error| Error::System {
                action: format!("enable MSI on {}", self.name),
                cause: cause(error),
                cure: Some("check that Linux was not booted with pci=nomsi"),
            })
    }

    fn wait_interrupt(&self, timeout: Duration) -> Result<bool> {
        self.check()?;
        Ok(self.line.wait(timeout)? == Wakeup::Interrupt)
    }

    fn wake(&self) {
        self.line.wake();
    }

    fn reset(&self) -> Result<()> {
        self.check()?;
        ioctl::reset(borrow(&self.device)).map_err(|errno| Error::System {
            action: format!("reset {}", self.name),
            cause: errno.into(),
            cure: Some("power-cycle the machine"),
        })
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        tilewright_fork::sleep(duration);
    }

    fn check(&self) -> Result<()> {
        if self.owner.is_current() {
            Ok(())
        } else {
            Err(Error::Forked)
        }
    }
}

fn whole(transferred: nix::Result<usize>, length: usize) -> nix::Result<()> {
    if transferred? == length {
        Ok(())
    } else {
        Err(Errno::EIO)
    }
}

fn map_bar(device: &VfioDevice, bar: u32) -> Result<Mapping> {
    let size = device.get_region_size(bar);
    let mapping = if size == 0 || device.get_region_flags(bar) & VFIO_REGION_INFO_FLAG_MMAP == 0 {
        Err(io::Error::other("it has no address"))
    } else {
        Mapping::new(borrow(device), device.get_region_offset(bar), size as usize)
    };
    mapping.map_err(|cause| Error::System {
        action: format!("map BAR{bar}"),
        cure: Some(match cause.kind() {
            io::ErrorKind::ResourceBusy => {
                "a console still uses it; boot with another GPU as the primary one"
            }
            io::ErrorKind::OutOfMemory => {
                "raise the limit on address space with `ulimit -v unlimited`"
            }
            _ => {
                "enable Above 4G Decoding in the firmware settings, or boot Linux with pci=realloc"
            }
        }),
        cause,
    })
}

/// vfio-ioctls keeps the group's descriptor to itself, but only one can be open.
fn group_descriptor(group: u32) -> Option<RawFd> {
    let node = Path::new("/dev/vfio").join(group.to_string());
    let mut open = fs::read_dir("/proc/self/fd").ok()?.flatten();
    let entry =
        open.find(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == node))?;
    entry.file_name().to_str()?.parse().ok()
}

/// The system's own error inside one of vfio-ioctls.
fn cause(error: VfioError) -> io::Error {
    match error {
        VfioError::OpenContainer(cause) | VfioError::OpenGroup(cause, _) => cause,
        VfioError::ContainerSetIOMMU(errno)
        | VfioError::GroupGetDeviceFD(errno)
        | VfioError::IommuDmaMap(errno)
        | VfioError::IommuDmaUnmap(errno) => errno.into(),
        other => io::Error::other(other.to_string()),
    }
}

fn explain_open(error: VfioError, gpu: &pci::Device, group: u32) -> Error {
    use io::ErrorKind::{NotFound, PermissionDenied, ResourceBusy};

    let (action, cures): (String, &[(io::ErrorKind, &str)]) = match error {
        VfioError::GroupViable => return gpu.group_not_viable(group),
        VfioError::OpenContainer(_) => (
            "open /dev/vfio/vfio".into(),
            &[
                (NotFound, "run `sudo modprobe vfio-pci`"),
                (PermissionDenied, "run `sudo chmod 666 /dev/vfio/vfio`"),
            ],
        ),
        VfioError::OpenGroup(..) => (
            format!("open /dev/vfio/{group}"),
            &[
                (NotFound, "in a container, pass that device in"),
                (
                    PermissionDenied,
                    "run as root, or `sudo chown $USER` that file",
                ),
                (
                    ResourceBusy,
                    "a program has the card, or another of its IOMMU group, open; stop it, or share the card through `tilewright serve`",
                ),
            ],
        ),
        VfioError::VfioExtension => {
            let cure = Some("run `sudo modprobe vfio_iommu_type1`");
            return Error::System {
                action: "use the IOMMU".into(),
                cause: cause(error),
                cure,
            };
        }
        VfioError::ContainerSetIOMMU(_) => (
            format!("attach IOMMU group {group}"),
            &[(
                PermissionDenied,
                "enable interrupt remapping in the firmware settings, and see the kernel log",
            )],
        ),
        _ => (format!("open {} through VFIO", gpu.address), &[]),
    };
    let cause = cause(error);
    let cure = cures
        .iter()
        .find(|(kind, _)| *kind == cause.kind())
        .map_or("the kernel log may say why", |cure| cure.1);
    Error::System {
        action,
        cause,
        cure: Some(cure),
    }
}

/// Linux drivers/vfio/vfio_iommu_type1.c gives these numbers.
fn explain_pinning(cause: io::Error, size: Bytes, memlock_limit: u64) -> Error {
    match cause.raw_os_error() {
        Some(libc::ENOMEM) if memlock_limit != RLIM_INFINITY => Error::MemlockLimit {
            size,
            limit: Bytes(memlock_limit),
        },
        Some(libc::ENOSPC) => Error::TooManyMappings,
        _ => Error::system(format!("pin {size} of host memory"), cause),
    }
}
