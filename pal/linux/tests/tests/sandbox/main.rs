//! The Linux PAL and its sandbox, with test images in the libOS's place.

mod conformance;
mod guards;
mod lifecycle;
mod seeded;
mod siege;
mod splitting;
mod world;
