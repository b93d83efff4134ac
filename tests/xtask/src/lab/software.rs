//! The programs that go into a guest.

use anyhow::{Result, ensure};

use super::image::Image;
use crate::debian::{self, Package, Suite};
use crate::workspace;

const IGT: Package = Package::new("igt-gpu-tools-tests", "2.5");

/// A guest with `vfio-pci` and our command.
pub fn tilewright() -> Result<Image> {
    let mut image = Image::new(&["vfio_pci", "vfio_iommu_type1"])?;
    image.add_program(&workspace::build("tilewright", "tilewright")?)?;
    Ok(image)
}

/// A guest with the kernel's xe driver.
pub fn xe() -> Result<Image> {
    let mut image = Image::new(&["xe"])?;
    // The model has no display engine, and xe takes DG2 only when told to.
    image.add_text(
        "/etc/modprobe.d/xe.conf",
        "options xe probe_display=0 force_probe=56a0\n",
    );
    Ok(image)
}

/// Adds some of IGT's test programs to a guest.
pub fn add_igt<'a>(image: &mut Image, programs: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let root = debian::install(Suite::SID, &[IGT])?;
    for program in programs {
        let path = root.join("usr/libexec/igt-gpu-tools").join(program);
        ensure!(path.exists(), "IGT has no program {program}");
        image.add_program(&path)?;
    }
    Ok(())
}
