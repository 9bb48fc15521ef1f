//! What a guest is given at its first boot, and what is made of its answer.
