//! The devices of one context, and which of them may use what another owns.

use tilewright_protocol::TileSet;

use super::Device;
use crate::error::{ErrorKind, Result, ensure};

/// Some of a context's devices, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceSet(pub u64);

impl DeviceSet {
    pub const ALL: Self = Self(u64::MAX);
    pub const CAPACITY: usize = u64::BITS as usize;

    #[inline]
    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// The VRAM of some tiles of one card. A context numbers its cards from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Vram {
    pub card: usize,
    pub tiles: TileSet,
}

impl Vram {
    /// That of one tile of the same card.
    pub fn of_tile(self, tile: u32) -> Self {
        let tiles = TileSet(1 << tile);
        Self { tiles, ..self }
    }
}

/// A device, as a member of one context.
#[derive(Clone)]
pub(crate) struct Member {
    pub device: Device,
    /// The set of this device alone.
    pub bit: DeviceSet,
    pub vram: Vram,
    /// The devices whose kernels may use what belongs to it (`docs/hierarchy.md`, H10).
    pub users: DeviceSet,
    /// The devices that can copy to and from its memory: those on its card.
    pub peers: DeviceSet,
    /// That of its device.
    pub memory_bytes: u64,
}

impl Member {
    /// Its place among the context's members.
    #[inline]
    pub fn index(&self) -> usize {
        self.bit.0.trailing_zeros() as usize
    }
}

/// The devices that a context was given, and then their sub-devices.
pub(crate) struct Members {
    all: Vec<Member>,
    /// A device of each card, by the card's number.
    pub cards: Vec<Device>,
}

impl Members {
    pub fn new(listed: &[Device]) -> Result<Self> {
        ensure!(
            !listed.is_empty(),
            InvalidArgument,
            "a context needs at least one device"
        );
        let (mut all, mut cards) = (Vec::<Member>::new(), Vec::<Device>::new());
        let sub_devices = listed.iter().flat_map(Device::sub_devices);
        for device in listed.iter().cloned().chain(sub_devices) {
            if all.iter().any(|member| member.device == device) {
                continue;
            }
            ensure!(
                all.len() < DeviceSet::CAPACITY,
                Limit,
                "a context covers at most {} devices",
                DeviceSet::CAPACITY
            );
            let known = cards.iter().position(|it| it.shares_card_with(&device));
            let card = known.unwrap_or_else(|| {
                cards.push(device.clone());
                cards.len() - 1
            });
            let tiles = device.tile_set();
            all.push(Member {
                bit: DeviceSet(1 << all.len()),
                vram: Vram { card, tiles },
                users: DeviceSet(0),
                peers: DeviceSet(0),
                memory_bytes: device.memory_bytes(),
                device,
            });
        }
        for index in 0..all.len() {
            let owner = &all[index];
            let users = users_of(&all, owner, listed.contains(&owner.device));
            let peers = select(&all, |peer| peer.vram.card == owner.vram.card);
            (all[index].users, all[index].peers) = (users, peers);
        }
        Ok(Self { all, cards })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.all.iter()
    }

    /// The one with this [index](Member::index).
    pub fn get(&self, index: usize) -> &Member {
        &self.all[index]
    }

    #[inline]
    pub fn find(&self, device: &Device) -> Result<&Member> {
        let found = self.iter().find(|member| member.device == *device);
        found.ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format!("the context does not cover {device}"))
        })
    }
}

fn select(all: &[Member], test: impl Fn(&Member) -> bool) -> DeviceSet {
    let members = all.iter().filter(|member| test(member));
    DeviceSet(members.map(|member| member.bit.0).sum())
}

/// `is_listed` says whether the context was given `owner`, rather than only its root.
fn users_of(all: &[Member], owner: &Member, is_listed: bool) -> DeviceSet {
    let is_root_of =
        |root: &Member, tile: &Member| tile.device.root_device().as_ref() == Some(&root.device);
    select(all, |user| {
        user.bit == owner.bit || is_root_of(owner, user) || is_root_of(user, owner) && is_listed
    })
}
