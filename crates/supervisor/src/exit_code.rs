//! The exit codes that do not come from the command.

/// The exit code of a member that was fenced: `EX_TEMPFAIL`.
pub const FENCED: u8 = 75;
/// The exit code of the supervisor's own failures.
pub const FAILED: u8 = 125;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;
