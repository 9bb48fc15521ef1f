//! Connections to hosts that hang, vanish or are slow.
