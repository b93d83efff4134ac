//! The state that a walker gives to every thread of a work-group.

/// The bases of STATE_BASE_ADDRESS and its companions, as GPU virtual addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateBases {
    /// Added to 32-bit stateless addresses, which is how a kernel reads its indirect data.
    pub general: u64,
    /// Base of the surface states that binding tables and scratch messages name.
    pub surface: u64,
    /// Base of the surface states that bindless messages name.
    pub bindless_surface: u64,
    /// Base of instruction pointers.
    pub instruction: u64,
    /// The kernel's binding table: its pool's base plus the interface descriptor's pointer.
    pub binding_table: u64,
}

/// The interface descriptor's initial values for the control register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatModes {
    /// Floating Point Mode: the alternate mode instead of IEEE 754.
    pub alternate: bool,
    /// Denorm Mode: "set by kernel" instead of "flush to zero".
    pub denormals_set_by_kernel: bool,
    /// Rounding Mode: 0 to nearest even, 1 up, 2 down, 3 toward zero.
    pub rounding: u8,
    /// Single Program Flow.
    pub single_program_flow: bool,
}

/// What the threads of one work-group have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dispatch {
    /// The first instruction, as an offset from [`StateBases::instruction`].
    pub kernel_start: u64,
    /// General registers for each thread: 128, or 256 in large GRF mode.
    pub grf_count: u32,
    /// Shared local memory allocated to the group.
    pub slm_bytes: u32,
    /// Barriers allocated to the group.
    pub barriers: u32,
    /// How floating point starts out.
    pub float_modes: FloatModes,
    /// Where the heaps are.
    pub bases: StateBases,
}
