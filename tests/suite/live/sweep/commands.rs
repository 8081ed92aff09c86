//! Spells each chat command bare, with a key, and with each choice that it offers.

use super::second_user::WORDS;
use super::*;

const COMMANDS_IN_A_SENTENCE: usize = 40;

/// A round has one argument for each command, so that its `off` does not undo its `on`.
/// Each is spelled plainly and in an odd way. The odd ways take turns, starting with the one numbered `shift`.
pub fn rounds(commands: &[&Value], keys: &[String], shift: usize) -> Vec<Vec<String>> {
    let mut rounds: Vec<Vec<(&str, &str)>> = Vec::new();
    for (command, key) in commands.iter().zip(keys.iter().cycle()) {
        let name = command["textAliases"][0].as_str().unwrap();
        let choices = command["args"][0]["choices"].as_array().into_iter();
        let choices = choices.flatten().filter_map(|it| it["value"].as_str());
        let key = (command["acceptsArgs"] != false).then_some(key.as_str());
        for (round, argument) in [""].into_iter().chain(key).chain(choices).enumerate() {
            rounds.resize(rounds.len().max(round + 1), Vec::new());
            rounds[round].push((name, argument));
        }
    }
    let shifted = rounds.iter().zip(shift..);
    shifted.map(|(round, shift)| spell(round, shift)).collect()
}

fn spell(round: &[(&str, &str)], shift: usize) -> Vec<String> {
    let alone = round.iter().zip(shift..);
    let alone = alone.flat_map(|((name, argument), turn)| {
        let odd = match turn % 3 {
            0 => format!(" {} {argument}", name.to_uppercase()),
            1 => format!("[{WORDS}] {name} {argument}"),
            _ => format!("{name}: {argument}"),
        };
        [format!("{name} {argument}"), odd]
    });
    let in_sentences = round.chunks(COMMANDS_IN_A_SENTENCE).map(|some| {
        let words = some.iter().flat_map(|&(name, argument)| [name, argument]);
        format!("{WORDS} {}", Vec::from_iter(words).join(" "))
    });
    alone.chain(in_sentences).collect()
}
