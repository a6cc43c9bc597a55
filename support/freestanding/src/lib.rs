//! What an image without a C library must supply itself.

#![no_std]
