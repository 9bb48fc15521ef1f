//! Image servers that are slow, broken or hostile.
