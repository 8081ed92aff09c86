//! All that a user's client may ask for and hear. What is not listed here is refused or dropped.

use crate::json::{Edit, Node};
use crate::protocol::members::Members;
use crate::protocol::refusal::Refusal;
use crate::run::SessionKey;

/// How a listed method is served.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Serve {
    /// With its keys and ids confined, the gateway's answer is the user's own.
    #[default]
    Forward,
    /// The gateway's answer covers everyone, so the proxy asks, and answers with the user's part.
    Narrow(Listing),
    /// With this payload. The Control UI shows an error card if it is refused.
    Empty(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    Health,
    Agents,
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

use Listing::{
    Agents, Health, Previews, Resolution, Search, Sessions, ShortLink, Subscription, Tasks,
};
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
    ("agents.list",                   Narrow(Agents), ""),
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

/// These run no agent and describe none, so they may be for an agent that users cannot run.
const FOR_ANY_AGENT: &str = "chat.history chat.startup chat.message.get chat.abort progressCard.get sessions.list \
    sessions.subscribe sessions.search sessions.resolve sessions.describe sessions.preview sessions.abort \
    sessions.patch sessions.delete sessions.branches.list sessions.messages.subscribe \
    sessions.messages.unsubscribe tasks.list";

/// Switches that send a reply out on one of the gateway's channels. They may only be off.
const DELIVERY: [&str; 2] = ["deliver", "receipt"];

/// What a user may read of a conversation's stored entry, which some answers quote whole. The rest
/// describes the shared workspace, down to the name and digest of each file.
pub const ENTRY: &str = "sessionId lifecycleRevision createdAt createdVia updatedAt sessionStartedAt lastInteractionAt \
    startedAt endedAt runtimeMs status systemSent abortedLastRun chatType delivery spawnedBy spawnDepth \
    parentSessionKey label autoLabel displayName icon color category visibility archivedAt pinnedAt markedUnreadAt \
    lastReadAt model modelProvider modelOverride providerOverride modelOverrideSource contextWindow thinkingLevel \
    fastMode verboseLevel reasoningLevel responseUsage compactionCount contextTokens inputTokens outputTokens \
    cacheRead cacheWrite totalTokens totalTokensFresh";

/// Events that belong to no conversation. The gateway sends a device's only to that device.
pub const PUBLIC_EVENTS: &str = "connect.challenge tick shutdown health chat.metadata.changed voicewake.changed \
    node.invoke.request node.invoke.input node.invoke.cancel";

/// What the table says of one request.
#[derive(Debug, Default)]
pub struct Service {
    pub serve: Serve,
    /// Why a user's client may not send it.
    pub objection: Option<Refusal>,
    /// They take out the parameters that a user's request means the same without.
    pub removals: Vec<Edit>,
    pub is_for_any_agent: bool,
    /// Its answer has titles, previews or search results, which the block spoils for any client.
    pub has_summaries: bool,
}

impl Service {
    /// `payload` is a device's, and `more` has the methods that the operator allows besides.
    pub(in crate::protocol) fn of(
        method: &str,
        params: &Members<'_>,
        payload: &Members<'_>,
        more: &[String],
    ) -> Self {
        let is_allowed = more.iter().any(|name| name == method);
        let Some(row) = row(method) else {
            let objection = (!is_allowed).then(|| Refusal::not_allowed("call", method));
            return Self {
                objection,
                ..Self::default()
            };
        };
        let object = params.object;
        if !object.is_object() && (object.raw() != "null" || method == "sessions.create") {
            return Self::refused(Refusal::ParamsNotObject);
        }
        let key = |name| SessionKey::parse(&params.get(name)?.text()?);
        let withheld = withheld_parameter(row, params, payload).filter(|_| !is_allowed);
        let mut dropped = params.iter().filter(|(name, _)| drops(row, name));
        Self {
            // With a key these need no narrowing.
            serve: match row.1 {
                Narrow(ShortLink) if key("sessionKey").is_some() => Forward,
                Narrow(Resolution) if key("key").is_some() => Forward,
                serve => serve,
            },
            objection: withheld.map(|name| Refusal::parameter_not_allowed(name, method)),
            removals: dropped
                .next()
                .map_or(Vec::new(), |_| object.without_any(|name| drops(row, name))),
            is_for_any_agent: lists(FOR_ANY_AGENT, method),
            has_summaries: match row.1 {
                // With no filters it is answered with no list.
                Narrow(Subscription) => params.iter().next().is_some(),
                serve => matches!(serve, Narrow(Sessions | Tasks | Previews | Search)),
            },
        }
    }

    pub(in crate::protocol) fn refused(refusal: Refusal) -> Self {
        Self {
            objection: Some(refusal),
            ..Self::default()
        }
    }
}

fn withheld_parameter<'a>(
    row: &Row,
    params: &'a Members<'_>,
    payload: &'a Members<'_>,
) -> Option<&'a str> {
    let unlisted = params
        .iter()
        .find(|(name, _)| !allows(row, name) && !drops(row, name));
    let delivers = |(name, value): &(&str, Node<'_>)| {
        DELIVERY.contains(name) && !["false", "null"].contains(&value.raw())
    };
    let withheld = unlisted.or(params.iter().chain(payload.iter()).find(delivers));
    withheld.map(|(name, _)| name)
}

pub fn row(method: &str) -> Option<&'static Row> {
    METHODS.iter().find(|row| row.0 == method)
}

pub fn allows((_, _, parameters): &Row, parameter: &str) -> bool {
    *parameters == ANY || lists(parameters, parameter) || lists(COMMON, parameter)
}

pub fn drops((_, _, parameters): &Row, parameter: &str) -> bool {
    let mut words = parameters.split_ascii_whitespace();
    words.any(|word| word.strip_prefix('-') == Some(parameter))
}

pub fn lists(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed == word)
}
