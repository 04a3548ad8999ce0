//! The options that say how to read the input.

/// The user's word on what would otherwise be inferred. Columns go by their names.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The only columns that hold measurements.
    pub values: Vec<String>,
    /// The only columns that tell series apart.
    pub by: Vec<String>,
    pub ignore: Vec<String>,
    pub date: Option<String>,
    /// What counts as one run: `row`, `file`, `day` or a column.
    pub per: Option<String>,
    /// The unit of values that state none.
    pub unit: Option<String>,
    /// Parts of the names of metrics where higher is better, or `all`.
    pub higher: Vec<String>,
    pub lower: Vec<String>,
    /// Zero means a single column.
    pub delimiter: Option<u8>,
    pub decimal_comma: Option<bool>,
    pub day_first: Option<bool>,
    /// One input holds both sides, so the baselines that it keeps are wanted too.
    pub both_sides: bool,
    pub header: Option<bool>,
}
