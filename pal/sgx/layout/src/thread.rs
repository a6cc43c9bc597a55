//! The pages of one thread, as offsets in its span.
//!
//! ```text
//! guard | stack | guard | first stage's stack | second stage's | SSA 0 | SSA 1 | control page | TCS
//! ```

use pal_abi::{PAGE_SIZE, Range, THREAD_STACK_SIZE};

pub const STACK: Range = Range::at(PAGE_SIZE, THREAD_STACK_SIZE + PAGE_SIZE);
pub const FIRST_STAGE_STACK: Range = Range::at(STACK.end + PAGE_SIZE, PAGE_SIZE);
pub const SECOND_STAGE_STACK: Range = Range::at(FIRST_STAGE_STACK.end, 8 * PAGE_SIZE);
/// With EDMM, only the first thread has these at launch.
pub const STACKS: [Range; 2] = [STACK, Range { start: FIRST_STAGE_STACK.start, end: SECOND_STAGE_STACK.end }];
/// One for the thread, and one for the first stage of its exceptions, which therefore can't nest.
pub const SSA_FRAMES: u32 = 2;
pub const SSA: Range = Range::at(SECOND_STAGE_STACK.end, SSA_FRAMES as usize * PAGE_SIZE);
/// What GS points to. It starts as measured zeros.
pub const CONTROL: usize = SSA.end;
pub const TCS: usize = CONTROL + PAGE_SIZE;
pub const SPAN: usize = TCS + PAGE_SIZE;
