//! Where context comes from: the app's database, files, URLs and a Safe multisig.

pub mod accounts;
pub mod database;
mod indexes;
mod row_security;
pub mod safe;
pub mod segments;
pub mod web;
