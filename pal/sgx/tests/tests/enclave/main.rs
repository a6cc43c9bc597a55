//! The trusted PAL, on the simulator.

mod conformance;
mod hostile;
mod machine;
mod world;
