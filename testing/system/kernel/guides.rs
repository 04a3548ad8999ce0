//! The manual's examples with Debian's HAProxy and BIRD, set up from the pages' own text.

mod bgp;
mod haproxy;
pub mod page;
mod site;
mod units;
mod web;
