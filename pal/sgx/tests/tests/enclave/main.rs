//! The trusted PAL, on the simulator.

mod conformance;
mod hostile;
mod world;
