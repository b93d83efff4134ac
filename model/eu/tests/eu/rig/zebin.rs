//! Loads a zebin (IGC ZEBinWriter/zebin/spec/zeinfo.md and zebin/source/ZEELF.h).

use std::collections::HashMap;

use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};
use yaml_rust2::{Yaml, YamlLoader};

use super::Ram;

/// A module in memory.
pub struct Module {
    /// The address and size of each section.
    pub sections: HashMap<String, (u64, usize)>,
    info: Yaml,
}

impl Module {
    pub fn load(ram: &mut Ram, zebin: &[u8]) -> Self {
        let elf = object::File::parse(zebin).unwrap();
        let mut sections = HashMap::new();
        // Zeroed data follows the initialised data of its kind, and shares its base.
        for kind in ["const", "global", "const.string"] {
            let [data, zeroed] = [".data", ".bss"].map(|part| format!("{part}.{kind}"));
            let size = |name| {
                elf.section_by_name(name)
                    .map_or(0, |section| section.size() as usize)
            };
            let (data_size, size) = (size(&data), size(&data) + size(&zeroed));
            let address = ram.reserve(size);
            if let Some(section) = elf.section_by_name(&data) {
                ram.bytes(address, data_size)
                    .copy_from_slice(section.data().unwrap());
            }
            sections.insert(zeroed, (address + data_size as u64, size - data_size));
            sections.insert(data, (address, size));
        }
        for section in elf
            .sections()
            .filter(|section| section.name().unwrap().starts_with(".text"))
        {
            let code = section.data().unwrap();
            sections.insert(section.name().unwrap().into(), (ram.add(code), code.len()));
        }
        for section in elf.sections() {
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else {
                    continue;
                };
                let symbol = elf.symbol_by_index(index).unwrap();
                // The only undefined symbol is the size of implicit arguments, and there are none.
                let value = symbol.section_index().map_or(0, |index| {
                    let home = elf.section_by_index(index).unwrap().name().unwrap();
                    let base = if home.starts_with(".text") {
                        Ram::BASE
                    } else {
                        0
                    };
                    (sections[home].0 - base + symbol.address())
                        .wrapping_add_signed(relocation.addend())
                });
                let (length, value) = match relocation.flags() {
                    RelocationFlags::Elf { r_type } if r_type.0 == 1 => (8, value),
                    RelocationFlags::Elf { r_type } if r_type.0 == 2 => (4, value),
                    RelocationFlags::Elf { r_type } if r_type.0 == 3 => (4, value >> 32),
                    other => panic!("{other:?}"),
                };
                let name = section.name().unwrap();
                let place = ram.bytes(sections[name].0 + offset, length);
                let mut addend = [0; 8];
                if name.starts_with(".data") {
                    addend[..length].copy_from_slice(place);
                }
                place
                    .copy_from_slice(&(value + u64::from_le_bytes(addend)).to_le_bytes()[..length]);
            }
        }
        let text = elf.section_by_name(".ze_info").unwrap().data().unwrap();
        let info = YamlLoader::load_from_str(str::from_utf8(text).unwrap())
            .unwrap()
            .remove(0);
        Self { sections, info }
    }

    pub fn kernel(&self, name: &str) -> &Yaml {
        items(&self.info["kernels"])
            .find(|kernel| kernel["name"].as_str() == Some(name))
            .unwrap()
    }
}

/// A number that may be absent.
pub fn number(value: &Yaml) -> usize {
    value.as_i64().unwrap_or(0) as usize
}

/// The items of a list that may be absent.
pub fn items(list: &Yaml) -> impl Iterator<Item = &Yaml> {
    list.as_vec().into_iter().flatten()
}
