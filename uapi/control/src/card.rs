//! A card, as its owner sees it: booted once, and again if it is ever lost.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tilewright_protocol::{self as protocol, CardInfo, Control, Listener, Result};

use crate::boot::BootedCard;
use crate::error::Translate;
use crate::machine::Running;
use crate::session::{Session, SessionState};
use crate::{Connection, Options, info};

/// A booted card. It shuts down when it and all its sessions are gone.
pub struct Card {
    connection: Connection,
    options: Options,
    info: CardInfo,
    /// `None` after a failed attempt to boot a lost card again.
    boot: Mutex<Option<Boot>>,
}

struct Boot {
    running: Arc<Running>,
    sessions: Vec<Weak<SessionState>>,
}

impl Boot {
    fn new(connection: &Connection, options: &Options) -> Result<Self> {
        let card = BootedCard::boot(connection, options)?;
        Ok(Self {
            running: Running::start(card, options.clone())?.into(),
            sessions: Vec::new(),
        })
    }

    /// Takes from the lost sessions everything that still refers to the hardware.
    fn end(self) {
        self.sessions
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|session| session.release());
    }
}

impl Card {
    /// Boots the card behind `connection`.
    pub fn boot(connection: Connection, options: &Options) -> Result<Arc<Self>> {
        options.check()?;
        let boot = Boot::new(&connection, options)?;
        let info = info::describe(
            &boot.running.machine.card,
            connection.stand_in_firmware.is_some(),
        );
        Ok(Arc::new(Self {
            connection,
            options: options.clone(),
            info,
            boot: Mutex::new(Some(boot)),
        }))
    }
}

impl protocol::Card for Card {
    fn info(&self) -> &CardInfo {
        &self.info
    }

    /// A card that has been lost is reset and booted again first.
    fn open_session(&self, listener: Arc<dyn Listener>) -> Result<Box<dyn Control>> {
        let mut slot = self.boot.lock();
        if let Some(lost) =
            slot.take_if(|boot| boot.running.machine.scheduler().card_loss().is_some())
        {
            lost.end();
        }
        let boot = match &mut *slot {
            Some(boot) => boot,
            None => {
                self.connection.bus.reset().translate()?;
                slot.insert(Boot::new(&self.connection, &self.options)?)
            }
        };
        let session = Session::open(&boot.running, listener)?;
        boot.sessions.retain(|session| session.strong_count() > 0);
        boot.sessions.push(session.state());
        Ok(Box::new(session))
    }
}
