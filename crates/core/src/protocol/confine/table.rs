//! All that a user's client may ask for and hear. What is not listed here is refused or dropped.

/// How a listed method is served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Serve {
    /// With its keys and ids confined, the gateway's answer is the user's own.
    Forward,
    /// The gateway's answer covers everyone, so the proxy asks, and answers with the user's part.
    Narrow(Listing),
    /// With this payload. The Control UI shows an error card if it is refused.
    Empty(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    Health,
    Sessions,
    Subscription,
    Tasks,
    Previews,
    Search,
    Resolution,
    ShortLink,
}

/// A method, how it is served, and its parameters. One written `-name` is taken out, since the
/// request means the same without it.
pub type Row = (&'static str, Serve, &'static str);

use Listing::{Health, Previews, Resolution, Search, Sessions, ShortLink, Subscription, Tasks};
use Serve::{Empty, Forward, Narrow};

const ANY: &str = "*";
const HISTORY: &str = "sessionKey -sessionId cursor limit maxBytes maxChars offset pendingBefore inputRunIds messageId \
    shortId slugHint";
const SEND: &str = "key message thinking attachments timeoutMs idempotencyKey";
const LIST: &str = "limit offset activeMinutes activeOnly requireLastInteraction sortBy includeGlobal includeUnknown \
    excludeSubagents excludeCron excludeSystem configuredAgentsOnly includeDerivedTitles includeLastMessage \
    includeActivitySummary label projectId workspaceDir group pinned boardFace hasBoard creatorId ownerId ownerFirst \
    involvingMe profileRelation involvingProfileId includePeople spawnedBy search archived";

#[rustfmt::skip]
pub const METHODS: &[Row] = &[
    ("connect",                       Forward, ANY),
    ("health",                        Narrow(Health), "-probe"),
    ("agents.list",                   Forward, ""),
    ("agent.identity.get",            Forward, "sessionKey"),
    ("commands.list",                 Forward, "sessionKey provider scope includeArgs"),
    ("models.list",                   Forward, "sessionKey provider view includeDetails includeProviderCapabilities \
        includeDefaultModels preparedOnly refresh"),

    ("agent",                         Forward, "sessionKey idempotencyKey message attachments extraSystemPrompt provider \
        model thinking timeout label channel deliver bestEffortDeliver expectedExistingSessionId"),
    ("agent.wait",                    Forward, "runId timeoutMs"),
    ("chat.send",                     Forward, "sessionKey -sessionId idempotencyKey message attachments intent thinking \
        fastMode fastAutoOnSeconds queueMode deliver replyToId timeoutMs suppressCommandInterpretation \
        expectedLeafEntryId expectedSessionRoutingContract expectedPermissionMode expectedToolOverrides"),
    ("chat.abort",                    Forward, "sessionKey runId preserveSideRuns"),
    ("chat.history",                  Forward, HISTORY),
    ("chat.startup",                  Narrow(ShortLink), HISTORY),
    ("chat.metadata",                 Forward, "sessionKey"),
    ("chat.message.get",              Forward, "sessionKey messageId maxChars"),
    ("progressCard.get",              Forward, "sessionKey"),

    ("sessions.list",                 Narrow(Sessions), LIST),
    ("sessions.subscribe",            Narrow(Subscription), LIST),
    ("sessions.search",               Narrow(Search), "sessionKeys scope query limit"),
    ("sessions.resolve",              Narrow(Resolution), "key sessionId label reference shortId slugHint spawnedBy \
        includeGlobal includeUnknown allowMissing"),
    ("sessions.describe",             Forward, "key includeDerivedTitles includeLastMessage"),
    ("sessions.preview",              Narrow(Previews), "keys limit maxChars"),
    ("sessions.create",               Forward, "key idempotencyKey parentSessionKey label displayName titleSource category \
        model contextWindow thinkingLevel fastMode visibility fork forkFrom emitCommandHooks succeedsParent timeoutMs \
        task message attachments"),
    ("sessions.send",                 Forward, SEND),
    ("sessions.steer",                Forward, SEND),
    ("sessions.abort",                Forward, "key runId clearQueued"),
    ("sessions.patch",                Forward, "key label autoLabel icon color category archived pinned unread model \
        contextWindow thinkingLevel fastMode verboseLevel reasoningLevel responseUsage expectedSessionId \
        expectedLifecycleRevision expectedMarkedUnreadAt"),
    ("sessions.reset",                Forward, "key reason expectedSessionId"),
    ("sessions.compact",              Forward, "key maxLines"),
    ("sessions.rewind",               Forward, "sessionKey entryId"),
    ("sessions.delete",               Forward, "key deleteTranscript archivedOnly emitLifecycleHooks expectedSessionId \
        expectedLifecycleRevision expectedSessionUpdatedAt"),
    ("sessions.branches.list",        Forward, "sessionKey"),
    ("sessions.branches.switch",      Forward, "sessionKey leafEntryId"),
    ("sessions.messages.subscribe",   Forward, "key includeApprovals"),
    ("sessions.messages.unsubscribe", Forward, "key"),
    ("sessions.github.options",       Empty(r#"{"shared":null,"personal":null}"#), ANY),

    ("tasks.list",                    Narrow(Tasks), "sessionKey status limit cursor sortBy"),
    ("tasks.get",                     Forward, "taskId"),
    ("tasks.history",                 Forward, "taskId cursor limit"),
    ("tasks.cancel",                  Forward, "taskId reason"),

    // A paired device. The gateway keeps each device to its own calls.
    ("node.event",                    Forward, "event payload payloadJSON"),
    ("node.invoke.result",            Forward, "id nodeId ok payload payloadJSON error"),
    ("node.invoke.progress",          Forward, "invokeId nodeId seq chunk"),
    ("node.pending.ack",              Forward, "ids"),
    ("node.pending.drain",            Forward, "maxItems"),
    ("node.pending.pull",             Forward, ANY),
    ("node.pluginSurface.refresh",    Forward, ANY),
    ("node.pluginTools.update",       Forward, ANY),
    ("node.runnerInventory.update",   Forward, ANY),
    ("node.skills.update",            Forward, ANY),
    ("skills.bins",                   Forward, ""),
];

/// Allowed on every listed method.
const COMMON: &str = "agentId outboundHeaders";

/// What a parameter names, in whichever method it stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Names {
    Conversation,
    /// A run that the request starts.
    NewRun,
    Run,
    Task,
}

pub fn names(method: &str, parameter: &str) -> Option<Names> {
    match parameter {
        "sessionKey" | "sessionKeys" | "parentSessionKey" | "spawnedBy" => {
            Some(Names::Conversation)
        }
        "key" | "keys" if method.starts_with("sessions.") => Some(Names::Conversation),
        "idempotencyKey" => Some(Names::NewRun),
        "runId" | "inputRunIds" => Some(Names::Run),
        "taskId" => Some(Names::Task),
        _ => None,
    }
}

/// Switches that send a reply out on one of the gateway's channels. They may only be off.
pub const DELIVERY: [&str; 2] = ["deliver", "receipt"];

/// A device's events that go to the agent's main conversation unless they name another.
pub const NODE_EVENTS_FOR_MAIN: [&str; 3] =
    ["agent.request", "voice.transcript", "notifications.changed"];

/// The chat commands that touch only the conversation that they are typed in.
pub const COMMANDS: &str = "help commands whoami id status stop new reset compact name skill tools context usage \
    model models think thinking t verbose v reasoning reason fast queue goal btw side steer tell subagents";

/// In a shared conversation these would put one user's words under another's block.
pub const STEERING: &str = "/steer /tell /queue";

/// Arguments with which one of those reaches further.
pub const WIDER_ARGUMENTS: [(&str, &str); 2] =
    [("model", "-a -g --agent --global"), ("usage", "cost")];

/// Events that belong to no conversation. The gateway sends a device's only to that device.
pub const PUBLIC_EVENTS: &str = "connect.challenge tick shutdown health chat.metadata.changed voicewake.changed \
    node.invoke.request node.invoke.input node.invoke.cancel";

pub fn row(method: &str) -> Option<&'static Row> {
    METHODS.iter().find(|row| row.0 == method)
}

pub fn allows((_, _, parameters): &Row, parameter: &str) -> bool {
    *parameters == ANY || lists(parameters, parameter) || lists(COMMON, parameter)
}

pub fn drops((_, _, parameters): &Row, parameter: &str) -> bool {
    lists(parameters, &format!("-{parameter}"))
}

pub fn lists(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed == word)
}
