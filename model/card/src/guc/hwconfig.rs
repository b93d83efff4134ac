//! The table in which GuC describes the design, before fusing (IGT `lib/intel_hwconfig_types.h`).

use tilewright_model_engine::{EngineClass, Generation};

use crate::product::{Product, SLM_BYTES_PER_CORE, THREADS_PER_EU};

const MAX_SLICES: u32 = 1;
const MAX_DUAL_SUBSLICES: u32 = 2;
const MAX_EUS_PER_DUAL_SUBSLICE: u32 = 3;
const MEMORY_CHANNELS: u32 = 10;
const MEMORY_TYPE: u32 = 11;
const THREADS: u32 = 15;
const MAX_RENDER_ENGINES: u32 = 23;
const MAX_COMPUTE_ENGINES: u32 = 24;
const MAX_COPY_ENGINES: u32 = 27;
const SAVE_AREA_MIB: u32 = 62;
const L3_BANK_KIB: u32 = 64;
const SLM_KIB_PER_DUAL_SUBSLICE: u32 = 65;
const MAX_SUBSLICES: u32 = 70;
const MAX_EUS_PER_SUBSLICE: u32 = 71;
const SLM_KIB_PER_SUBSLICE: u32 = 73;

const HBM2E: u32 = 3;
const GDDR6: u32 = 4;

/// Each entry is a key, a length of one, and a value.
pub(super) fn table(product: &Product) -> Vec<u32> {
    let engines = |class| {
        product
            .engines()
            .filter(|engine| engine.class == class)
            .count() as u32
    };
    let (memory, channels, l3_bank_kib) = match product.generation {
        Generation::Bmg => (GDDR6, 12, 768),
        Generation::Dg2 => (GDDR6, 16, 512),
        Generation::Pvc => (HBM2E, 32, 4096),
    };
    // From Xe2 on, an Xe core counts as a subslice.
    let [cores, eus, slm] = match product.generation {
        Generation::Bmg => [MAX_SUBSLICES, MAX_EUS_PER_SUBSLICE, SLM_KIB_PER_SUBSLICE],
        _ => [
            MAX_DUAL_SUBSLICES,
            MAX_EUS_PER_DUAL_SUBSLICE,
            SLM_KIB_PER_DUAL_SUBSLICE,
        ],
    };
    let entries = [
        (MAX_SLICES, product.xe_cores / product.cores_per_group),
        (cores, product.xe_cores),
        (eus, product.eus_per_core),
        (slm, SLM_BYTES_PER_CORE >> 10),
        (THREADS, THREADS_PER_EU),
        (MEMORY_CHANNELS, channels),
        (MEMORY_TYPE, memory),
        (MAX_RENDER_ENGINES, engines(EngineClass::Render)),
        (MAX_COMPUTE_ENGINES, engines(EngineClass::Compute)),
        (MAX_COPY_ENGINES, engines(EngineClass::Copy)),
        (SAVE_AREA_MIB, 32),
        (L3_BANK_KIB, l3_bank_kib),
    ];
    entries
        .into_iter()
        .flat_map(|(key, value)| [key, 1, value])
        .collect()
}
