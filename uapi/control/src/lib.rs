//! Tilewright's privileged half: boots and owns a card.
