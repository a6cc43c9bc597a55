//! Graphene's library OS.

#![no_std]
